import pytest

from tests.harness import ARTICLES, make_comment, read_all_content


@pytest.mark.slow
def test_erased_text_and_ids_are_nowhere_and_do_not_return(harness):
    articles = [ARTICLES[0], {"article_id": "秘密文章", "title": "秘密标题", "body": "秘密正文"}]
    comments = [
        make_comment("秘密1", "秘密初稿"),
        make_comment("秘密2", "秘密之二", user_id=98765.0),
        make_comment("秘密3", "秘密之三", "秘密文章"),
        make_comment("anonymous", "匿名的话"),
        make_comment("kept", "留下", parent_id="秘密1"),
        make_comment(None, "秘密"),
    ]
    keep = "--set=input.comments.keep.user_id=string"
    harness.score(articles, comments, keep)
    assert "秘密初稿" in read_all_content(harness.output)
    assert harness.run("erase", "--comment", "秘密1", "--author", "98765", "--article", "秘密文章") == 0
    assert harness.read_summary()["removed"] == 3
    assert "秘密" not in read_all_content(harness.output)
    harness.assert_scores_are_current()

    replay = [row | {"user_id": None} for row in comments]
    replay += [
        make_comment("秘密4", "秘密之四", user_id="98765"),
        make_comment("anonymous", "匿名的话", user_id="98765"),
    ]
    assert harness.score(articles, replay, keep)["erased"] == 6
    assert harness.read_comments().keys() == {"kept"}
    content = read_all_content(harness.output)
    assert [word for word in ("秘密", "匿名", "anonymous") if word in content] == []
