"""A picture of an image's boxes beside its scene graph."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image

from sgg.data.image_io import File, as_rgb, open_image
from sgg.inference.scene_graph import SceneGraph
from sgg.io.files import atomic

COLOURS = ("#ff8a80", "#80d8ff", "#b9f6ca", "#ffd180", "#ea80fc", "#ffff8d", "#8c9eff", "#64ffda", "#d7ccc8", "#c6ff00")
LONGEST_SIDE = 1200  # pixels; a photograph is scaled down to that
PANEL, ROW = 6.5, 0.36  # inches


def draw(image: File | Image.Image, graphs: Sequence[SceneGraph], path: Path | str) -> None:
    """Draw an image's scene graphs as a PNG. Several graphs of the image stand side by side, each under its boxes."""
    picture = as_rgb(image) if isinstance(image, Image.Image) else open_image(image)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    heights = PANEL * min(picture.height / picture.width, 1.2), ROW * max(4, *(len(g["relations"]) for g in graphs))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 10}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if len(graphs) == 1:
            figure = Figure((2 * PANEL, max(heights) + 0.4), layout="constrained")
            panels = [figure.subplots(1, 2)]
        else:
            figure = Figure((PANEL * len(graphs), sum(heights) + 0.4), layout="constrained")
            panels = list(figure.subplots(2, len(graphs), height_ratios=heights).T)
        for graph, (left, right) in zip(graphs, panels, strict=True):
            names = _names(graph)
            _draw_boxes(left, picture, graph, names)
            _draw_graph(right, graph, names)
            left.set_title(f"{Path(graph['model']).name:.70}")
        with atomic(Path(path)) as partial:
            figure.savefig(partial, format="png", dpi=110, pil_kwargs={"compress_level": 2})


def _names(graph: SceneGraph) -> list[str]:
    """The objects' captions. Objects of one class are numbered."""
    classes = [each["class"] for each in graph["objects"]]
    totals, seen, names = Counter(classes), Counter[str](), []
    for name in classes:
        seen[name] += 1
        names.append(f"{name:.24} {seen[name]}" if totals[name] > 1 else f"{name:.24}")
    return names


def _tag(axes: Axes, x: float, y: float, text: str, colour: str, size: float = 10) -> Text:
    frame = {"boxstyle": "round,pad=0.25", "facecolor": colour, "edgecolor": "#777777", "linewidth": 0.5}
    return axes.text(x, y, text, ha="center", va="center", size=size, bbox=frame, in_layout=False)


def _draw_boxes(axes: Axes, picture: Image.Image, graph: SceneGraph, names: Sequence[str]) -> None:
    width, height = graph["width"], graph["height"]
    axes.imshow(picture, extent=(0, width, height, 0))
    axes.set_axis_off()
    related = {end for relation in graph["relations"] for end in (relation["subject"], relation["object"])}
    taken: list[tuple[float, float]] = []  # each tag goes to the nearest corner that is free
    line = max(width, height / 1.2) / 32
    for index in sorted(related) or range(len(names)):
        (x1, y1, x2, y2), colour = graph["objects"][index]["box"], COLOURS[index % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linewidth=2))
        spots = [(x, y + way * far * line) for far in range(9) for y, way in ((y1, -1), (y2, 1)) for x in (x1, x2)]
        spots = [(min(max(x, 2 * line), width - 2 * line), min(max(y, line / 2), height - line / 2)) for x, y in spots]
        free = (s for s in spots if all(abs(s[0] - x) > 3.2 * line or abs(s[1] - y) > 0.95 * line for x, y in taken))
        x, y = next(free, spots[0])
        taken.append((x, y))
        axes.plot([x, min(max(x, x1), x2)], [y, min(max(y, y1), y2)], color=colour, linewidth=1.2)
        _tag(axes, x, y, names[index], colour, size=8)
    axes.set(xlim=(0, width), ylim=(height, 0))


def _draw_graph(axes: Axes, graph: SceneGraph, names: Sequence[str]) -> None:
    """Subjects on the left, objects on the right, and between them a row for each relation."""
    relations = sorted(graph["relations"], key=lambda relation: (relation["subject"], relation["object"]))
    axes.set(xlim=(0, 1), ylim=(1, 0))
    axes.set_axis_off()
    if not relations:
        axes.text(0.5, 0.5, "No relations", ha="center")
    ends = [relation["subject"] for relation in relations], [relation["object"] for relation in relations]
    columns = []
    for x, column in zip((0.13, 0.87), ends, strict=True):
        order = sorted(set(column), key=lambda index: mean(row for row, each in enumerate(column) if each == index))
        heights = {index: (place + 0.5) / len(order) for place, index in enumerate(order)}
        columns.append({i: _tag(axes, x, y, names[i], COLOURS[i % len(COLOURS)]) for i, y in heights.items()})
    for row, relation in enumerate(relations):
        middle = _tag(
            axes, 0.5, (row + 0.5) / len(relations), f"{relation['predicate']:.24}  {relation['score']:.2g}", "w"
        )
        for start, end in ((columns[0][relation["subject"]], middle), (middle, columns[1][relation["object"]])):
            arrow = {"arrowstyle": "-|>", "color": "#555555", "shrinkA": 4, "shrinkB": 4, "linewidth": 0.9}
            axes.annotate("", (0, 0.5), (1, 0.5), xycoords=end, textcoords=start, arrowprops=arrow, in_layout=False)
