"""Whether ten times the text takes about ten times as long, for ordinary and for hostile text."""

import random
import time
import timeit

from benchmarks.machine import describe_machine
from newsim.features.documents import analyse_article, analyse_comment
from newsim.text.segmentation import Lexicon, get_segmenter

RARE = "".join(map(chr, random.Random(0).choices(range(0x9A00, 0x9FA5), k=50_000)))
UNITS = {
    "ordinary": "青川市轨道集团昨日宣布，地铁三号线将于明年五月开通。",
    "rare characters": RARE,
    "one character": "哈",
    "two characters": "齉龘",
    "traditional": "這條線路終於開通",
    "combining marks": "\u0301\u0316",
    **{
        f"repeated {unit!r}": unit
        for unit in (
            "<",
            "<a ",
            "<a b=",
            "<p",
            "<!--",
            "<script>",
            "[",
            "[a",
            "@",
            "@a",
            "// ",
            "&",
            "&#1",
            "http:",
            "1",
            "a.",
            " ",
            "回复@",
            "转",
        )
    },
}


def main() -> None:
    segmenter = get_segmenter(Lexicon.from_user_word_lists())
    stages = {
        "comment": lambda text: analyse_comment(text, segmenter),
        "article": lambda text: analyse_article("", text, segmenter),
    }
    print(f"{describe_machine()}\nmilliseconds for 5,000 and 50,000 characters, and their ratio")
    for name, unit in UNITS.items():
        line = ""
        for stage, analyse in stages.items():
            texts = [(unit * (size // len(unit) + 1))[:size] for size in (5_000, 50_000)]
            short, long = (
                min(timeit.repeat(lambda t=t, a=analyse: a(t), timer=time.process_time, number=1, repeat=3))
                for t in texts
            )
            line += f"{stage} {short * 1e3:7.1f} {long * 1e3:7.1f} {long / short:5.1f}    "
        print(line + name, flush=True)


if __name__ == "__main__":
    main()
