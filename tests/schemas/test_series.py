import pytest

from rensou.schemas.programme import Programme
from rensou.schemas.series import derive_recording_series


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("窓の外 第1話", "窓の外"),
        ("🈟窓の外　第十二話「雪の朝」🈑", "窓の外"),
        ("[新]窓の外 ＃０３[字][デ]", "窓の外"),
        ("連続ドラマ「窓の外」（１２）", "連続ドラマ「窓の外」"),
        ("窓の外「雪の朝」", "窓の外"),
        ("窓の外 最終回", "窓の外"),
        ("【窓の外】第2話", "【窓の外】"),
        ("ニュース7▽大雪の予報", "ニュース7"),
        ("Coast Road S02E11 The Storm", "Coast Road"),
        ("Coast Road: Episode 4", "Coast Road"),
    ],
)
def test_series_is_title_without_episode(title, expected):
    assert derive_recording_series(Programme(title), "/recordings/other.ts") == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2027年01月08日21時00分00秒-窓の外 第3話.m2ts", "窓の外"),
        ("202701082100_窓の外_03.ts", "窓の外"),
        ("[Group] Coast Road - 07 [1080p].mkv", "Coast Road"),
        ("Coast.Road.S01E02.1080p.mkv", "Coast.Road"),
        ("Coast Road S2 - 12v2 (WEB-DL 1920x1080).mkv", "Coast Road"),
        ("Coast Road 10 BDRip.mkv", "Coast Road"),
        ("(2027.01.08) 窓の外2nd.ts", "窓の外"),
        (".hack第1話.ts", ".hack"),
        ("drama12.ts", "drama"),
        ("news-2027-01-08.ts", "news"),
        ("20270108-2100.ts", None),
    ],
)
def test_series_falls_back_to_file_name(name, expected):
    assert derive_recording_series(Programme(), f"/recordings/{name}") == expected


def test_declared_series_takes_precedence():
    assert derive_recording_series(Programme("窓の外 第1話", series="冬のドラマ"), "a.ts") == "冬のドラマ"
