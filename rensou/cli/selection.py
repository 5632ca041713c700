"""The options that select pairs. A command names each parameter after the `PairSelection` field that it sets."""

from typing import Annotated

import typer

Genres = Annotated[
    list[str] | None, typer.Option("--genre", metavar="NAME", help="Use only these genres, such as news.")
]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="NAME", help="Use only dialogue, narration or thought.")
]
SpeakerChanged = Annotated[
    bool | None,
    typer.Option(
        "--speaker-changed/--same-speaker",
        help="Use only pairs whose speakers are known to differ, or to match. [default: any]",
    ),
]
MinSpeakerChange = Annotated[
    float | None, typer.Option(metavar="P", help="The minimum probability, 0 to 1, that the speaker changes.")
]
MinRelevance = Annotated[
    float | None,
    typer.Option(metavar="R", help="The minimum visual relevance, 0 to 1, of the utterance. See `rensou embed`."),
]
RelevanceEncoder = Annotated[
    str | None, typer.Option(metavar="NAME", help="The encoder whose relevance to use, if the dataset has several.")
]
MinWords = Annotated[int | None, typer.Option(metavar="N", help="The minimum turn length. [default: 1]")]
MaxWords = Annotated[int | None, typer.Option(metavar="N", help="The maximum turn length. [default: 100]")]
