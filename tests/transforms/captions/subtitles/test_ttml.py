import pytest

from rensou.schemas.errors import InputError, NoCaptionsError
from rensou.transforms.captions.subtitles.reader import read_subtitles

NAMESPACES = " ".join(
    f'xmlns{prefix}="http://www.w3.org/ns/ttml{fragment}"'
    for prefix, fragment in [("", ""), (":tts", "#styling"), (":ttp", "#parameter"), (":ttm", "#metadata")]
)


def build_document(content, head="", parameters=""):
    return f"<tt {NAMESPACES} {parameters}><head>{head}</head><body><div>{content}</div></body></tt>"


def read_track(*arguments, **options):
    return read_subtitles(build_document(*arguments, **options).encode())


def list_cues(track):
    return [(screen.start, screen.end, screen.text) for screen in track.screens]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "shift_jis"])
def test_paragraphs_are_screens(encoding):
    document = build_document(
        '<p begin="00:00:01.000" end="00:00:04.000">お茶をどうぞ。</p>'
        '<p begin="00:00:04.000" end="00:00:07.000">いただきます。</p>',
        parameters='xml:lang="ja"',
    )
    track = read_subtitles(f'<?xml version="1.0" encoding="{encoding}"?>\n{document}'.encode(encoding))
    assert list_cues(track) == [(1, 4, "お茶をどうぞ。"), (4, 7, "いただきます。")]
    assert (track.language, track.dropped) == ("ja", {})


@pytest.mark.parametrize(
    ("expression", "parameters", "seconds"),
    [
        ("1.5s", "", 1.5),
        ("1500ms", "", 1.5),
        ("0.5m", "", 30),
        ("1h", "", 3600),
        ("00:00:01,500", "", 1.5),
        ("45f", "", 1.5),
        ("00:00:01:05", 'ttp:frameRate="25"', 1.2),
        ("24f", 'ttp:frameRate="24" ttp:frameRateMultiplier="1000 1001"', 1.001),
        ("15000000t", 'ttp:tickRate="10000000"', 1.5),
        ("50t", 'ttp:frameRate="25"', 2),
        ("2t", 'ttp:tickRate="0"', 2),
        ("00:10:00:00", 'ttp:timeBase="smpte" ttp:frameRateMultiplier="1000 1001"', 600.6),
        ("00:10:00:00", 'ttp:timeBase="smpte" ttp:frameRateMultiplier="1000 1001" ttp:dropMode="dropNTSC"', 599.9994),
    ],
)
def test_time_expressions(expression, parameters, seconds):
    (screen,) = read_track(f'<p begin="{expression}" dur="1s">はい</p>', parameters=parameters).screens
    assert (screen.start, screen.end) == pytest.approx((seconds, seconds + 1))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('<div begin="10s" end="13s"><p begin="1s" end="9s">a</p></div>', [(11, 13, "a")]),
        ('<div begin="10s" dur="3s"><p>a</p></div>', [(10, 13, "a")]),
        ('<div timeContainer="seq"><p dur="2s">a</p><p begin="1s" dur="2s">b</p></div>', [(0, 2, "a"), (3, 5, "b")]),
        ('<p><span begin="1s" end="2s">a</span><span begin="2s" end="3s">b</span></p>', [(1, 2, "a"), (2, 3, "b")]),
        ('<p begin="1s" end="3s"><span>a</span> <span begin="1s">b</span></p>', [(1, 3, "a b")]),
        ('<p begin="1s">a</p><p begin="3s">b</p>', [(1, 3, "a"), (3, 8, "b")]),
    ],
)
def test_timing_is_relative_to_the_container(content, expected):
    assert list_cues(read_track(content)) == expected


def test_start_of_programme_is_time_zero():
    head = '<e:documentStartOfProgramme xmlns:e="urn:ebu:tt:metadata">10:00:00:00</e:documentStartOfProgramme>'
    assert list_cues(read_track('<p begin="10:00:01:00" end="10:00:02:00">a</p>', head)) == [(1, 2, "a")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\n  Good\n  morning,<br/>Anna &amp; Ben\n", "Good morning,\nAnna & Ben"),
        ("\n  <span>駅まで</span>\n  <span>歩く</span>\n", "駅まで歩く"),
        ('<span xml:space="preserve">a\nb</span>', "a\nb"),
        ("<metadata>note</metadata>&lt;春&gt;", "<春>"),
        (
            '<span tts:ruby="container"><span tts:ruby="base">島田</span><span style="rt">しまだ</span></span>です',
            "島田です",
        ),
    ],
)
def test_text_omits_indentation_metadata_and_ruby(content, expected):
    head = '<styling><style xml:id="rt" tts:ruby="text"/></styling>'
    assert read_track(f'<p dur="1s">{content}</p>', head).screens[0].text == expected


def test_colours_and_agents_identify_speakers():
    head = (
        '<metadata><ttm:agent xml:id="a"><ttm:name>Anna</ttm:name></ttm:agent></metadata>'
        '<styling><style xml:id="s1" style="s2" tts:color="#FFFF00FF"/><style xml:id="s2" style="s1"/></styling>'
        '<layout><region xml:id="r"><style tts:color="lime"/></region></layout>'
    )
    content = '<p dur="1s" style="s1" ttm:agent="a">a<span tts:color="cyan">b</span></p><p dur="2s" region="r">c</p>'
    rows = [screen.rows[0] for screen in read_track(content, head).screens]
    assert [(row.voice, [run.colour for run in row.runs]) for row in rows] == [
        ("Anna", ["yellow", "cyan"]),
        (None, ["green"]),
    ]


def test_dfxp_namespace_and_prefixed_elements_are_read():
    body = '<t:body><t:div><t:p begin="1" end="2">a</t:p></t:div></t:body>'
    document = f'<t:tt xmlns:t="http://www.w3.org/2006/10/ttaf1">{body}</t:tt>'
    assert list_cues(read_subtitles(document.encode())) == [(1, 2, "a")]


def test_concatenated_segments_give_each_cue_once():
    first, second = '<p begin="1s" end="7s">a</p>', '<p begin="7s" end="9s">b</p>'
    documents = (f'<?xml version="1.0"?>{build_document(content)}\n' for content in (first, first + second))
    assert list_cues(read_subtitles("".join(documents).encode())) == [(1, 7, "a"), (7, 9, "b")]


def test_paragraph_with_invalid_or_no_timing_is_counted():
    track = read_track('<p begin="soon" end="2s">a</p><p>b</p><p dur="1s">c</p>')
    assert (list_cues(track), track.dropped) == ([(0, 1, "c")], {"unreadable_cue": 2})


@pytest.mark.parametrize(
    ("document", "error", "message"),
    [
        (build_document('<p dur="1s">a</p>')[:-9], InputError, "not well-formed"),
        (build_document("<div>" * 70 + "</div>" * 70), InputError, "nested deeper"),
        (build_document('<div dur="1s"><image/></div>'), NoCaptionsError, "empty"),
    ],
)
def test_unusable_document_names_the_cause(document, error, message):
    with pytest.raises(error, match=message):
        read_subtitles(document.encode())
