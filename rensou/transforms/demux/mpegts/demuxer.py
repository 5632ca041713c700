"""Demuxes an MPEG transport stream: selects a service, and maps its pictures and captions onto one timeline."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import IO

import numpy as np

from rensou.schemas.captions import CaptionFormat, CaptionPacket, CaptionStream
from rensou.schemas.errors import InputError
from rensou.schemas.video import DemuxResult
from rensou.transforms.demux import errors
from rensou.transforms.demux.mpegts.clock import StreamClock
from rensou.transforms.demux.mpegts.multiplex import Multiplex
from rensou.transforms.demux.mpegts.packets import PacketSynchroniser, read_blocks
from rensou.transforms.demux.mpegts.psi import CaptionComponent
from rensou.transforms.demux.mpegts.service_information import Timeline
from rensou.transforms.demux.picture_index import (
    PICTURE_RECORD_DTYPE,
    REFERENCE,
    IndexedVideo,
    PictureRecords,
    extract_cea608_streams,
    index_pictures,
)
from rensou.transforms.demux.programmes import list_management_changes, select_longest_programme

_CaptionStreamKey = tuple[CaptionFormat, str | None, int]  # format, language, ordinal


@dataclass(frozen=True, eq=False)
class _Service:
    service_id: int
    records: PictureRecords
    clock: StreamClock
    video: IndexedVideo
    captions: list[CaptionStream]


def demux_transport_stream(
    file: IO[bytes], file_size: int, service_id: int | None, on_progress: Callable[[int], None]
) -> DemuxResult | None:
    """Demux `file`. Return None to fall back to FFmpeg if it has no PMT, or if its video codec has no header parser."""
    synchroniser, multiplex = PacketSynchroniser(), Multiplex(service_id)
    for block in read_blocks(file, synchroniser):
        multiplex.read_block(block)
        on_progress(min(synchroniser.position, file_size))
    multiplex.flush()
    if not multiplex.pmt_history:
        return None

    service_ids = [listed_id for listed_id in multiplex.pmt_pids if listed_id in multiplex.pmt_history]
    if service_id is not None and service_id not in service_ids:
        available_ids = ", ".join(map(str, service_ids))
        raise InputError(
            f"The recording has no service {service_id}: set `service` to one of {available_ids}, or omit it."
        )
    service_ids = service_ids if service_id is None else [service_id]
    services = [service for candidate_id in service_ids if (service := _build_service(multiplex, candidate_id))]
    if not services:
        pmts = (pmt for candidate_id in service_ids for _, pmt in multiplex.pmt_history[candidate_id])
        if any(pmt.has_unsupported_video for pmt in pmts):
            return None
        raise InputError(_describe_missing_video(multiplex, synchroniser, service_id))
    selected_service = _select_service(multiplex, services)

    video = selected_service.video
    has_arib_captions = any(stream.format.startswith("arib") for service in services for stream in service.captions)
    timeline = Timeline(
        video.duration,
        lambda offsets: selected_service.clock.get_arrival_times(offsets) - video.origin,
        video.discontinuities,
        list_management_changes(selected_service.captions),
    )
    programmes = multiplex.service_information.build_programmes(
        selected_service.service_id, has_arib_captions, timeline
    )
    has_boundaries = len(programmes) > 1
    return DemuxResult(
        video.duration,
        selected_service.service_id,
        select_longest_programme(programmes) if has_boundaries else replace(programmes[0], end=None),
        video.discontinuities,
        selected_service.captions,
        synchroniser.damage + _count_damage(multiplex, selected_service, services),
        synchroniser.is_truncated,
        video.index,
        programmes=programmes if has_boundaries else (),
        clock_start=selected_service.clock.first_timestamp + video.origin,
    )


def _select_service(multiplex: Multiplex, services: list[_Service]) -> _Service:
    """Return the service with the highest priority. Ties are broken by PAT order."""
    decodable_seconds = {
        service: int(np.count_nonzero(~np.isnan(service.video.index.time))) * service.clock.timing.last_picture_duration
        for service in services
    }
    max_seconds = max(decodable_seconds.values())

    def get_priority(service: _Service) -> tuple[bool, ...]:
        is_one_seg = any(pmt.is_one_seg for _, pmt in multiplex.pmt_history[service.service_id])
        has_captions = any(stream.packets for stream in service.captions)
        seconds = decodable_seconds[service]
        return seconds > max_seconds / 4, not is_one_seg, has_captions, seconds > max_seconds / 2

    return max(services, key=get_priority)


def _describe_missing_video(multiplex: Multiplex, synchroniser: PacketSynchroniser, service_id: int | None) -> str:
    """Return the error message for a stream in which no requested service has a decodable picture."""
    if not multiplex.video_readers:
        if service_id is None:
            return errors.AUDIO_ONLY
        return f"Service {service_id} has audio only, or data, and no video: select another `service`."
    if any(reader.damage["scrambled_packets"] for reader in multiplex.video_readers.values()):
        return errors.SCRAMBLED_VIDEO
    return errors.TRUNCATED_FILE if synchroniser.is_truncated else errors.NO_DECODABLE_PICTURES


def _build_service(multiplex: Multiplex, service_id: int) -> _Service | None:
    records = np.concatenate([np.empty(0, PICTURE_RECORD_DTYPE), *_iter_picture_records(multiplex, service_id)])
    if not len(records):
        return None
    clock = StreamClock(records)
    configs = tuple(
        replace(config, is_aligned=multiplex.video_readers[config.stream_id].is_aligned)
        for config in multiplex.config_indices
    )
    video = index_pictures(records, clock.timing, configs)
    if video is None:
        return None
    captions = [*_iter_caption_streams(multiplex, service_id, clock, video.origin)]
    captions += extract_cea608_streams(records, clock.timing.times - video.origin, multiplex.cc_buffer)
    return _Service(service_id, records, clock, video, captions)


def _iter_picture_records(multiplex: Multiplex, service_id: int) -> Iterator[PictureRecords]:
    """Yield the service's picture records for each successive video PID."""
    video_pids = [(offset, pmt.video[0]) for offset, pmt in multiplex.pmt_history[service_id] if pmt.video]
    pid_changes = [next(group) for _, group in groupby(video_pids, key=lambda change: change[1])]
    start_offset = 0
    for next_index, (_, pid) in enumerate(pid_changes, 1):
        reader = multiplex.video_readers[pid]
        records = reader.pictures.get_records()
        offsets = records["offset"]
        stop = offsets.searchsorted(pid_changes[next_index][0]) if next_index < len(pid_changes) else None
        records = records[offsets.searchsorted(start_offset) : stop]
        if len(records):
            # The next PID may start shortly before the PMT that lists it.
            start_offset = int(records["offset"][-1]) + 1
            yield records if reader.is_aligned else _extend_unaligned_records(records)


def _extend_unaligned_records(records: PictureRecords) -> PictureRecords:
    """Extend each record over the next one, and flag it as a reference.

    If PES packets are not aligned with access units, a picture may end in the next packet, and a packet may contain
    an unindexed reference picture.
    """
    records = records.copy()
    records["size"][:-1] = (records["offset"] + records["size"])[1:] - records["offset"][:-1]
    records["flags"] |= REFERENCE
    return records


def _iter_caption_streams(
    multiplex: Multiplex, service_id: int, clock: StreamClock, origin: float
) -> Iterator[CaptionStream]:
    for (caption_format, language, _), components in _group_caption_components(multiplex, service_id).items():
        pids = {component.pid for component in components}
        readers = [multiplex.caption_readers[pid, caption_format] for pid in pids if caption_format != "bitmap"]
        pes_packets = sorted(packet for reader in readers for packet in reader.packets)
        packets = []
        if pes_packets:
            offsets, timestamps, payloads = zip(*pes_packets, strict=True)
            times = np.round(np.maximum(clock.map_timestamps(np.array(offsets), np.array(timestamps)) - origin, 0), 6)
            packets = [CaptionPacket(time, payload) for time, payload in zip(times.tolist(), payloads, strict=True)]
        if packets or any(component.is_declared for component in components):
            descriptor = max((component.teletext_descriptor for component in components), key=len)
            yield CaptionStream(caption_format, packets, language, descriptor)


def _group_caption_components(multiplex: Multiplex, service_id: int) -> dict[_CaptionStreamKey, list[CaptionComponent]]:
    """Group the components of all PMT versions by format, language and ordinal, since a stream's PID may change."""
    groups: dict[_CaptionStreamKey, list[CaptionComponent]] = {}
    for _, pmt in multiplex.pmt_history[service_id]:
        ordinals: Counter[tuple[CaptionFormat, str | None]] = Counter()
        for component in sorted(pmt.captions, key=lambda component: not component.is_declared):
            key = component.format, component.language
            groups.setdefault((*key, ordinals[key]), []).append(component)
            ordinals[key] += 1
    return groups


def _count_damage(multiplex: Multiplex, selected_service: _Service, services: list[_Service]) -> Counter[str]:
    pmts = [pmt for _, pmt in multiplex.pmt_history[selected_service.service_id]]
    damage = selected_service.video.damage + Counter(bad_timestamps=selected_service.clock.invalid_timestamp_count)
    for pid in {pmt.video[0] for pmt in pmts if pmt.video}:
        damage += multiplex.video_readers[pid].damage
    for key in {(component.pid, component.format) for pmt in pmts for component in pmt.captions}:
        if key in multiplex.caption_readers:
            damage += multiplex.caption_readers[key].damage
    # After a channel change, the rest of the file belongs to a service whose byte range is disjoint from this one's.
    first_offset, last_offset = selected_service.records["offset"][[0, -1]]
    disjoint_picture_counts = [
        len(service.records)
        for service in services
        if service.records["offset"][0] > last_offset or service.records["offset"][-1] < first_offset
    ]
    return damage + Counter(pictures_of_another_service=max(disjoint_picture_counts, default=0))
