"""Scripts of the sample programmes. Topics recur with the same pictures, and some responses depend on the picture."""

from datetime import datetime
from fractions import Fraction

from rensou.demo.model import JST, Broadcast, Caption, Scene

_SCREEN_SECONDS = 1.8
_PADDING_SECONDS = 0.5  # before the first caption and after the last

UTTERANCES = ("雪が降っています。", "大相撲は今日が初日です。")  # the demo's inputs to its trained models

# A picture name, followed by the `Caption.text` of each screen that is displayed over it.
SceneScript = tuple[str, ...]

_MORNING_NEWS: list[SceneScript] = [
    ("studio", "♬〜", "（{島田|しまだ}）おはようございます。", "朝のニュースをお伝えします。"),
    ("snow", "今日の天気はどうですか？", "（森）雪が降っています。", "北の地方では夜にかけて➡", "大雪になるでしょう。"),
    ("snow", "（島田）寒くなりそうですね。", "（森）雪道に注意してください。"),
    (
        "train",
        "（島田）次のニュースです。",
        "新しい電車が走り始めました。",
        "駅は朝から混んでいます。",
        "電車は時間どおりです。",
    ),
    ("sumo", "次のニュースです。", "大相撲は今日が初日です。", "{横綱|よこづな}が押し出しで勝ちました。", "（拍手）"),
    ("sumo", "（森）すごいですね。", "（島田）力強い相撲でした。"),
    (
        "sun",
        "今日の天気はどうですか？",
        "（森）よく晴れています。",
        "南の地方は暑くなるでしょう。",
        "洗濯物がよく乾きます。",
    ),
    (
        "blossom",
        "（島田）次のニュースです。",
        "南の島で桜が咲きました。",
        "（森）きれいですね。",
        "（島田）桜は今が見頃です。",
    ),
    ("rain", "今日の天気はどうですか？", "（森）雨が降っています。", "傘を持って出かけてください。"),
    ("sea", "（島田）次のニュースです。", "港から船が出ました。", "海は波が穏やかです。"),
    ("studio", "ニュースは以上です。", "（森）行ってらっしゃい。"),
]

_EVENING_NEWS: list[SceneScript] = [
    ("studio", "（チャイム）", "（{小川|おがわ}）こんばんは。", "夜のニュースをお伝えします。"),
    ("rain", "今日の天気はどうですか？", "（森）雨が降っています。", "西の地方では朝にかけて➡", "大雨になるでしょう。"),
    ("rain", "（小川）寒くなりそうですね。", "（森）傘を持って出かけてください。"),
    ("sumo", "（小川）次のニュースです。", "大相撲は今日が{千秋楽|せんしゅうらく}です。", "横綱が優勝しました。"),
    ("sumo", "（森）すごいですね。", "（小川）力強い相撲でした。"),
    (
        "train",
        "次のニュースです。",
        "新しい電車が走り始めました。",
        "（森）すごいですね。",
        "（小川）とても速い電車です。",
    ),
    (
        "snow",
        "今日の天気はどうですか？",
        "（森）雪が降っています。",
        "山では50cm積もりました。",
        "雪道に注意してください。",
    ),
    ("fireworks", "（小川）次のニュースです。", "冬の花火大会が開かれました。", "（歓声）"),
    ("fireworks", "（森）きれいですね。", "（小川）大きな花火でした。"),
    ("sun", "今日の天気はどうですか？", "（森）よく晴れています。", "洗濯物がよく乾きます。"),
    ("blossom", "（小川）次のニュースです。", "南の島で桜が咲きました。", "桜は今が見頃です。"),
    ("studio", "ニュースは以上です。", "（森）おやすみなさい。"),
]

_FIRST_EPISODE: list[SceneScript] = [
    (
        "room",
        "♬〜",
        "＜ある冬の朝のことだった＞",
        "{yellow}（{春香|はるか}）おはよう。\n{cyan}（{健太|けんた}）おはよう。",
    ),
    (
        "snow",
        "{yellow}ねえ あれを見て。",
        "{cyan}雪が降っているね。",
        "{yellow}今日は何をしようか？",
        "{cyan}雪だるまを作ろう。",
    ),
    (
        "room",
        "（電話の音）",
        "（母）📱もしもし 元気？",
        "{yellow}うん 元気だよ。",
        "（母）📱たまには二人で➡",
        "帰っておいで。",
    ),
    (
        "train",
        "{yellow}ねえ あれを見て。",
        "{cyan}電車が来たね。",
        "{yellow}今日は何をしようか？",
        "{cyan}電車で出かけよう。",
    ),
    ("sea", "{yellow}ねえ あれを見て。", "{cyan}海に船が見えるね。", "{yellow}きれいだね。", "{cyan}青い海だね。"),
    ("ramen", "（店主）いらっしゃい。", "{yellow}おなかがすいたね。", "{cyan}ラーメンを食べよう。"),
    ("ramen", "{yellow}おいしい？{cyan}おいしいよ。", "{yellow}《来てよかった》"),
    ("cat", "{yellow}ねえ あれを見て。", "{cyan}猫がいるね。", "{yellow}かわいいね。", "{cyan}猫は昼寝が好きだね。"),
    (
        "rain",
        "{yellow}ねえ あれを見て。",
        "{cyan}雨が降っているね。",
        "{yellow}今日は何をしようか？",
        "{cyan}傘をさして帰ろう。",
    ),
    ("fireworks", "{yellow}きれいだね。", "{cyan}大きな花火だね。", "＜こうして\n長い一日が終わった＞"),
]

_SECOND_EPISODE: list[SceneScript] = [
    (
        "blossom",
        "＜やがて春が来た＞",
        "＜二人は公園へ出かけた＞",
        "{yellow}（春香）ねえ あれを見て。",
        "{cyan}（健太）桜が咲いているね。",
    ),
    ("blossom", "{yellow}きれいだね。", "{cyan}桜の下でお弁当を➡", "{cyan}食べよう。"),
    (
        "sun",
        "{yellow}ねえ あれを見て。",
        "{cyan}よく晴れているね。",
        "{yellow}今日は何をしようか？",
        "{cyan}散歩に行こう。",
    ),
    (
        "cat",
        "（猫の鳴き声）",
        "{yellow}ねえ あれを見て。",
        "{cyan}猫がいるね。",
        "{yellow}かわいいね。\n{cyan}うちの猫に似ているね。",
    ),
    ("train", "{yellow}ねえ あれを見て。", "{cyan}電車が来たね。", "（駅員）ドアが閉まります。"),
    ("sumo", "{yellow}今日は何をしようか？", "{cyan}相撲を見よう。", "{yellow}すごいね。", "{cyan}横綱は強いね。"),
    ("ramen", "{yellow}おなかがすいたね。", "{cyan}ラーメンを食べよう。", "（店主）熱いから気をつけて。"),
    ("sea", "{yellow}きれいだね。", "{cyan}青い海だね。", "{yellow}今日は何をしようか？", "{cyan}船に乗ろう。"),
    ("snow", "{yellow}ねえ あれを見て。", "{cyan}雪が降っているね。", "{cyan}《春の雪は珍しいな》"),
    (
        "fireworks",
        "{yellow}ねえ あれを見て。",
        "{cyan}花火が上がったね。",
        "{yellow}きれいだね。",
        "{cyan}大きな花火だね。",
        "♬〜",
    ),
]


def _build_broadcast(title: str, genre: str, start_time: datetime, scene_scripts: list[SceneScript]) -> Broadcast:
    scenes: list[Scene] = []
    captions: list[Caption] = []
    time = _PADDING_SECONDS
    for picture, *caption_texts in scene_scripts:
        scenes.append(Scene(time, picture))
        for text in caption_texts:
            start, time = time, round(time + _SCREEN_SECONDS, 3)
            captions.append(Caption(start, time, text))
    return Broadcast(
        time + _PADDING_SECONDS,
        captions,
        scenes,
        title=title,
        genre=genre,
        start_time=start_time,
        size=(384, 216),
        frame_rate=Fraction(24),
    )


SAMPLES = {
    "morning-news": _build_broadcast("朝のニュース", "news", datetime(2024, 1, 15, 7, tzinfo=JST), _MORNING_NEWS),
    "evening-news": _build_broadcast("夜のニュース", "news", datetime(2024, 1, 28, 19, tzinfo=JST), _EVENING_NEWS),
    "drama-1": _build_broadcast("窓の外 第1話", "drama", datetime(2024, 2, 2, 21, tzinfo=JST), _FIRST_EPISODE),
    "drama-2": _build_broadcast("窓の外 第2話", "drama", datetime(2024, 2, 9, 21, tzinfo=JST), _SECOND_EPISODE),
}
