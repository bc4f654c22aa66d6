"""Configure matplotlib with a CJK font, because its default font has no Chinese glyphs."""

from pathlib import Path

import matplotlib
import mplfonts
from matplotlib import font_manager


def use_chinese_font() -> None:
    font_path = next(Path(mplfonts.__file__).parent.rglob("NotoSansCJKsc-Regular.*"))
    font_manager.fontManager.addfont(font_path)
    matplotlib.rcParams["font.family"] = font_manager.FontProperties(fname=font_path).get_name()
