"""The marks and label words that captioners use, as data. Supporting another broadcaster starts with an entry here.

Entries are written after width folding, so `(` also stands for `（`. Labels are matched after NFKC normalisation.
Tuples named `*_PATTERNS` hold regular expressions, and other tuples hold literal strings.
"""

from rensou.schemas.captions import TurnKind

# Marks

# At the end of a row, these continue the turn on the next screen.
CONTINUATION_MARKS = "→➡⇒⇨➔➜➝➞➨⟶⮕⤵⤴↴↱↗―"
# These continue a turn only in Japanese: in English a final dash marks interrupted speech.
JAPANESE_CONTINUATION_MARKS = "—–⸺⸻─━︱"
# What lossy converters write in place of an arrow, a music note or a source mark.
SUBSTITUTE_MARK = "・"
MUSIC_NOTES = "♪♫♬♩🎵🎶"
# Speech from off screen or through a device. `[[]]` is such a glyph that a converter could not name.
SOURCE_MARKS = (*"⚞⚟📱📲☎☏📞✆℡📺📻📼📢📣🔈🔉🔊🎤🎙💻🖥🖭🗣⎚", "[[]]")
SOURCE_WORDS = ("TEL",)  # source marks that a converter has spelled out
SPEAKER_DASHES = "-‐‑–—−"
# In live captions these start a speaker, optionally after a name, unless they close a bracket.
LIVE_MARKS = ("≫", ">>", "》", "⟫")

# Canonical pair: (opening forms, closing forms, kind of the enclosed turn).
BRACKETS: dict[str, tuple[tuple[str, ...], tuple[str, ...], TurnKind]] = {
    "<>": (("<", "〈", "\u2329", "⟨"), (">", "〉", "\u232a", "⟩"), "narration"),
    "[]": (("[",), ("]",), "narration"),
    "《》": (("《", "⟪"), ("》", "⟫"), "thought"),
    "≪≫": (("≪", "<<"), ("≫", ">>"), "thought"),
    "(())": (("((", "(", "⦅", "｟", "⸨"), ("))", ")", "⦆", "｠", "⸩"), "thought"),
    "〔〕": (("〔",), ("〕",), "thought"),
    "\\/": (("\\",), ("/",), "dialogue"),  # off screen
}

# Whole labels that are not speakers

DEVICE_PATTERNS = (
    *("TEL", "PC", "FAX", "TV", "テレビ", "ラジオ", "パソコン", "タブレット", "スマホ", "スマートフォン"),
    *(
        "(?:携帯|留守番?|テレビ|ビデオ|内線)?(?:電話|通話)",
        "携帯",
        "ケータイ",
        "留守電",
        "メール",
        "無線機?",
        "通信機?",
    ),
    *("マイク", "スピーカー?", "モニター?", "インター(?:ホン|フォン)", "インカム", "トランシーバー?", "拡声[器機]"),
    *("(?:イヤ|ヘッド)(?:ホン|フォン)", "メガホン", "(?:ボイス|テープ|IC)?レコーダー?", "ビデオ", "動画", "録音"),
)
NOTE_PATTERNS = (
    *(
        "回想(?:シーン|中|終わり|おわり|終了|明け)?",
        "現在",
        "字幕.*",
        ".*字幕",
        "続く",
        "つづく",
        "[終完字二多解再新注]",
    ),
    *("[^・:]{1,6}語で?", ".*(?:吹き?替え?|[和英意直翻]訳)", "訳", "小声", "手話"),
    *(".*(?:声|口調|読み|調子|早口|片言|方言|弁|心の中)で", ".+(?:ながら|のまね|のマネ)"),  # manner of speaking
)
MUSIC_PATTERNS = (
    f"[{MUSIC_NOTES}]",
    "(?:音楽|演奏|伴奏|合唱|BGM|主題歌|挿入歌|テーマ曲?|の曲|の歌|歌声|鼻歌|ハミング|メロディー?|ジングル)$",
    "^[曲歌]$",
    r"\b(?i:music|musique|musik|música|song|singing|sings|humming|theme)\b",
)

# Sounds

SOUND_ENDING_PATTERNS = (
    *("[ぁ-んァ-ヶー]音", "^音", "[物足靴爆騒轟雑異雨水波羽心風無高低怪鼻]音"),
    *("[歓喚銃砲奇罵怒嬌産]声", "(?:[きびりめぎえみ]|笑い|掛け|かけ|話し|はしゃぐ|騒ぐ)声", "[爆苦失微嘲]笑", "^笑"),
    *("[汽警口指]笛", "[寝鼻吐いなの]息", "溜め?息", "ため息", "息[遣づ]か?い", "息切れ", "深呼吸", "鼓動", "舌打ち"),
    *("[せ咳]き?(?:払い|ばらい|込み|こみ)", "(?:^|の)(?:せき|咳)", "くしゃみ", "あくび", "いびき", "げっぷ", "おなら"),
    *("しゃっくり", "おえつ", "嗚咽", "号泣", "泣き", "笑い", "歯ぎしり", "舌鼓", "悲鳴", "絶叫", "怒号", "雄たけび"),
    *("雄叫び", "拍手", "手拍子", "かしわ手", "手締め", "[一三]本締め", "拍子木", "喝采", "声援", "ブーイング"),
    *("ざわ[つめ]き", "どよめき", "喧[騒噪]", "けん騒", "雑踏", "[やヤ][じジ]が飛ぶ", "読経", "念仏", "祝詞", "沈黙"),
    *("囃子", "[おり]ばやし", "おはやし", "太鼓", "ファンファーレ", "ドラムロール", "ゴング", "シュプレヒコール"),
    *("咆哮", "さえずり", "いななき", "遠[ぼ吠]え", "羽ばたき", "鳴きまね", "[せ蝉セ][みミ]?(?:時雨|しぐれ)"),
    *("雷鳴", "落雷", "地[響鳴][きり]", "[耳海]鳴り", "せせらぎ", "潮騒", "銃撃", "砲撃", "爆発", "号砲"),
    *("の[鐘笛鈴]", "半鐘", "風鈴", "呼び鈴", "[予本]鈴", "時報", "警報", "着信", "チャイム", "ノック", "ブザー"),
    *("サイレン", "アラーム", "クラクション", "ホイッスル", "ノイズ", "ハウリング", "(?:の|ドア|発車|非常)ベル"),
    *("のバイブ", "バイブレーター", "バイブレーション", "マナーモード"),
)
# These answer speech, so the text before them is never their transcription.
REACTION_SOUNDS = ("正解音", "判定音", "効果音")
# A label that ends in 音 is a sound, unless it ends in one of these given names.
NAMES_ENDING_IN_SOUND = tuple(f"{first}音" for first in "花詩紫琴天彩綾鈴朱愛凛莉玲怜海初美奏華香夏理里結優真歌桃茜")
# Sounds or names, depending on how the recording uses them.
AMBIGUOUS_SOUND_PATTERNS = (
    *(".*[音声]", "[ァ-ヺー]{1,4}ーン", r"(?P<unit>[ァ-ヺー]{2,5})(?: ?(?P=unit))+", "[ぁ-ん]{3,}[うくぐすつぬぶむる]"),
    *(".*(?:バイブ|ベル|コール|エンジン|ブレーキ|シャッター|タイマー)", "柏手", "[雷鐘雨波]", "花火", ".*[^ぁ-ん]の.+"),
    *(
        "ピアノ",
        "ギター",
        "ドラム",
        "オルゴール",
        "ハーモニカ",
        "三味線",
        "[バヴ]ァ?イオリン",
        "トランペット",
        "ラッパ",
    ),
)
ANIMAL_PATTERNS = ("[犬猫鳥虫蝉烏牛馬]", "セミ", "カラス", "カエル", "小鳥", "ひぐらし", "ヒグラシ", "スズメ", "カモメ")
# Transcribed sounds that precede their label, as in バタン(ドアの音). Other katakana there is speech.
ONOMATOPOEIA_PATTERNS = (
    r"(?P<unit>[ァ-ヺー]{2,4}) ?(?P=unit).*",
    "[カ-ドバ-ポ][ァ-ヺー]{0,3}ッ.*",
    "(?:ガチャ|カチャ|カシャ|パシャ|[ガカバパゴコド][タチトツラ]|[ドコトバパガゴカキチピポ]ー*ン|ピンポー*ン|ポロン|パリー*ン"
    "|[プト]ゥ?ルル+|[ピブザ]ー+)[ンリ]?(?:[ …!].*)?",
)
ENGLISH_SOUND_PATTERNS = (
    *(
        r"\w{2,}(?:ing|ly)",
        "applause",
        "laughter",
        "silence",
        "inaudible",
        "indistinct",
        "static",
        "thunder",
        "gunfire",
    ),
    *("gunshot", "explosion", "noise", "chatter", "crosstalk", "bleep", "rires?", "lacht", "risas?"),
    "(?:laugh|chuckle|giggle|sigh|gasp|groan|grunt|scream|shout|yell|cough|sniff|sniffle|sob|whisper|cheer|ring"
    "|knock|beep|bark|open|close|slam|scoff|exhale|inhale|clear|speak|crie|moan|footstep|buzze|click|pant)s?",
)

# Speakers

NARRATOR_PATTERNS = ("ナレーション", "ナレーター?", "ナレ", "語り", "N", "NA", "narrator", "narration")
# Subtitle editors fill the actor field of every cue with these.
PLACEHOLDER_VOICES = ("NTP", "Default")
INNER_VOICE_PATTERNS = ("心の声", "心の中", "モノローグ")
PERSON_ENDING_PATTERNS = (
    "[長員者師士官手主人客生母父兄姉弟妹男女性子妻夫娘孫親供友僚下王衆精]",
    *("さん", "くん", "君", "ちゃん", "様", "たち", "達", "一同"),
)

# Captioners' notices and credits, as whole sentences. One can start only in text that has a keyword.

NOTICE_KEYWORD_PATTERNS = (
    "字幕",
    "生放送",
    "^この(?:番組|ドラマ)は、?$",
    "フィクション",
    "翻訳",
    "(?i:caption|subtitl)",
)
NOTICE_PATTERNS = (
    "(?=[^。]*字幕)[^。]{0,20}(?:生放送|生字幕|リアルタイム字幕|自動生成|音声認識)[^。]{0,50}(?:場合|こと)[がも](?:あり|ござい)ます",
    "[^。]{0,20}字幕[^。]{0,20}(?:遅れ|誤[り字]|異な|表示され|表現|ずれ)[^。]{0,20}(?:場合|こと)[がも](?:あり|ござい)ます",
    "(?:この|本)(?:番組|放送|時間|コーナー)[^。]{0,16}字幕[^。]{0,20}(?:です|ます|ません)",
    "(?:この|本)(?:ドラマ|番組|物語|作品|映画)は[^。]{0,24}フィクション(?:です|であり[^。]{0,60})",
    r"(?:日本語版?字幕|日本版字幕|字幕(?:翻訳|制作|監修|協力|提供))[ :・][^。!?をがは]{1,30}$",
    r"(?:字幕|翻訳) ?:[^。!?]{1,30}$",
    "本字幕由.*",
    r"(?i:(?:closed[ -])?(?:caption(?:s|ed|ing)|subtitle[sd]) "
    r"(?:(?:provided|sponsored|made possible) )?by):? +(?![a-z]).*",
)
# These may follow a notice.
NOTICE_SUFFIX_PATTERNS = ("(?:あらかじめ|予め)?ご(?:了承|容赦)(?:ください|下さい)", "実在の[^。]{0,40}ありません")


def join_patterns(patterns: tuple[str, ...]) -> str:
    """Return a non-capturing group that matches any of `patterns`."""
    return f"(?:{'|'.join(patterns)})"
