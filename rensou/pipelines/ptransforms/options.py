"""Rensou's pipeline options."""

import argparse

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

from rensou.pipelines.status import StatusReporter
from rensou.storage.io import files


class RensouOptions(PipelineOptions):  # type: ignore[misc]
    """Defaults for the arguments of Rensou's transforms. Names are prefixed, because Beam has one option namespace."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--rensou_device", default="auto", help="The device for VGG16: auto, cpu, cuda or cuda:N.")
        parser.add_argument("--rensou_weights", help="A VGG16 weights file, in place of ImageNet's.")
        parser.add_argument(
            "--rensou_timeout", type=float, default=300.0, help="Seconds without progress that fail a decoder."
        )
        parser.add_argument(
            "--rensou_distribute_spans",
            action="store_true",
            help="Shuffle the spans of each recording across machines. Requires --temp_location on shared storage.",
        )
        parser.add_argument("--rensou_status_directory", help=argparse.SUPPRESS)  # set by the launcher


def get_rensou_options(pipeline: beam.Pipeline) -> RensouOptions:
    options: RensouOptions = pipeline.options.view_as(RensouOptions)
    return options


def get_temp_location(pipeline: beam.Pipeline) -> str | None:
    location = pipeline.options.view_as(GoogleCloudOptions).temp_location  # all runners use this class's option
    return files.make_absolute(location) if location else None


def get_status_reporter(pipeline: beam.Pipeline) -> StatusReporter:
    return StatusReporter(get_rensou_options(pipeline).rensou_status_directory)
