import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsim.text.cleaning import clean_article, clean_comment, clean_quotation, has_words
from newsim.text.cleaning_v1 import AFFECTED_PATTERN, has_article_cleaning_changed, has_cleaning_changed

WORDS = st.text("地铁开通果农票价女排很好不错", min_size=1, max_size=20).filter(
    lambda text: clean_comment(text) == text
)


@pytest.mark.parametrize(
    ("raw_text", "own_words"),
    [
        ("三號線終於要開了", "三号线终于要开了"),
        ("ＩＰｈｏｎｅ５真贵！", "iphone5真贵!"),
        ("地\u200b铁\ufeff开\u200d通", "地铁开通"),
        ("太好了[赞][good][bed凌乱]😢👍🏻", "太好了"),
        ("回复@小王:票价还行", "票价还行"),
        ("回复 @小王 ：票价还行", "票价还行"),
        ("同意 //@甲:地铁很好//@乙:对", "同意"),
        ("@小王 快来看 https://example.com/a?b=1真方便", "快来看 真方便"),
        ("#女排夺冠#太棒了", "女排夺冠 太棒了"),
        ("好啊啊啊啊啊啊，1000000元", "好啊啊啊,1000000元"),
        ("写信到abc@example.com", "写信到abc@example.com"),
        ("很好<br>不错&amp;方便", "很好 不错&方便"),
        ("a<b 而且 c>d", "a<b 而且 c>d"),
        ("转发了一条假消息", "转发了一条假消息"),
        ("NULL", "null"),
        ("@小王三号线开通以后去大学城就方便多了", "小王三号线开通以后去大学城就方便多了"),
        ("@老李票价太贵了", "老李票价太贵了"),
        ("说得对 @metro_fan票价两元还算合理", "说得对 票价两元还算合理"),
        ("@青川老王 票价还行", "票价还行"),
        ("票价还行@青川轨道交通", "票价还行"),
        ("[票价太贵]希望再降一点", "[票价太贵]希望再降一点"),
        ("[腐败]", "[腐败]"),
        ("真好[新出的贴图][新出的贴图]", "真好"),
        ("刷<MetroGo>就能进站", "刷<metrogo>就能进站"),
        ("<b>终于开通</b><o:p></o:p>[赞][哈哈]", "终于开通"),
        ('看图\n<img src="http://data:image/png;base64,iVBOR+w0/K=" onclick="zoom(this, 0)"/)\n很清楚', "看图 很清楚"),
        ('看图<img src="data:image/png;base64,iVBORw0KGgo', "看图"),
        ('看图\n" src="https://example.com/none.gif" referrerpolicy="no-referrer">\n很清楚', "看图 很清楚"),
    ],
)
def test_a_comment_is_reduced_to_its_own_words(raw_text, own_words):
    assert clean_comment(raw_text) == own_words


@pytest.mark.parametrize(
    "raw_text",
    [
        None,
        "",
        "  ",
        "转发微博",
        "轉發微博。",
        "[赞][赞]",
        "@甲 @乙",
        "//@甲:地铁很好",
        "……",
        "😢",
        "http://t.example/x",
        "Repost",
    ],
)
def test_decoration_alone_is_empty(raw_text):
    assert clean_comment(raw_text) == ""


def test_an_html_body_reads_as_its_plain_text():
    html = (
        '<div class="a"><p>第一<b>段</b>。</p><script>var a = "<p>'
        'x";</script><!-- 注释 --><p>第二段&nbsp;结束。</p></div>'
    )
    assert clean_article(html) == clean_article("第一段。\n第二段 结束。")


@given(st.text(st.characters()))
def test_any_text_is_cleaned_to_words_or_to_nothing(raw_text):
    cleaned = clean_comment(raw_text)
    assert cleaned == "" or has_words(cleaned)
    assert cleaned == cleaned.strip()
    assert "\n" not in cleaned


@given(
    WORDS,
    st.sampled_from(["", "回复@某人:", "@某人 ", "[赞]", "😢"]),
    st.sampled_from(["", "[泪]", " @某人", " http://t.example/x"]),
    st.text(),
)
def test_decoration_and_quoted_chains_change_nothing(words, before, after, quoted):
    assert clean_comment(f"{before}{words}{after} //@别人:{quoted}") == words


def test_an_overlong_character_reference_is_no_error():
    assert clean_comment("好&#" + "9" * 5000 + ";") == "好"


def test_the_quotation_is_the_first_quoted_comment_with_words():
    assert clean_quotation("同意//@甲:[赞]//@乙:地鐵很好 //@丙:对") == "地铁很好"
    assert clean_quotation("@甲 地铁很好") == ""


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("@小王三号线开通以后就方便多了", True),
        ("[票价太贵]", True),
        ("刷<MetroGo>", True),
        ("@小王 <b>好</b>[赞]", False),
    ],
)
def test_the_migration_detects_changed_cleaning(raw_text, expected):
    assert has_cleaning_changed(raw_text) == expected


@given(
    st.lists(st.sampled_from([*"@＠﹫[［﹇]<＜>&好 ", "小王票价太贵了", "metro", "&#64;", "data:a;base64,A"])).map(
        "".join
    )
)
def test_cleaning_changes_only_where_the_pattern_matches(raw_text):
    assert re.search(AFFECTED_PATTERN, raw_text) or not (
        has_cleaning_changed(raw_text) or has_article_cleaning_changed(raw_text)
    )
