"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[argparse.ArgumentParser]

_MODEL = "a run, RUN@STEP or an exported folder (default: the bundled model)"


def seed_list(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("give whole numbers, such as 3,7") from None


def local_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(
            "give a local path, and copy to or from the bucket yourself"
        )
    return Path(text)


class _Join(argparse.Action):
    """A repeated flag adds to its comma-separated list."""

    def __call__(
        self, parser: object, request: object, value: object, option: object = None
    ) -> None:
        parts = getattr(request, self.dest), str(value)
        setattr(request, self.dest, ",".join(filter(None, parts)))


def _expand_home(argument: str) -> str:
    """Shells leave the ~ in --flag=~/path alone, and a folder called ~ is dangerous to remove."""
    flag, equals, value = argument.partition("=")
    return flag + equals + os.path.expanduser(value) if flag.startswith("--") else argument


def _command(
    commands: "Commands", name: str, purpose: str, *examples: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="examples:\n" + "\n".join(f"  mmface {name} {line}".rstrip() for line in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _add_out(parser: argparse.ArgumentParser, default: str | None) -> None:
    where = "where to write" + (f" (default: {default})" if default else "")
    parser.add_argument("--out", type=local_path, default=default, required=not default, help=where)
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def _add_model(parser: argparse.ArgumentParser, flag: bool = True) -> None:
    if flag:
        parser.add_argument("--model", help=_MODEL)
    parser.add_argument("--config", help="the file that registers the model's method, if it moved")


def _add_description(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("--attributes", action=_Join, help='such as "Male,no Beard,hair=grey"')
    parser.add_argument("--age", help="in years, or a group such as 60+")


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", default="", help="the label table, if it is not found by itself"
    )
    parser.add_argument(
        "--modalities", default="", help="sub-folders that are modalities: visible,nir"
    )
    parser.add_argument(
        "--align", choices=("auto", "yes", "no"), default="auto",
        help="align the faces (default: only if they are not aligned yet)",
    )  # fmt: skip
    parser.add_argument(
        "--test-fraction", type=float, default=0.05,
        help="the share held out if the source has no test split (default: 0.05)",
    )  # fmt: skip


def _add_train(commands: "Commands") -> None:
    parser = _command(
        commands, "train", "train a model, or resume a run",
        "--config=demo",
        "--config=custom --workdir=runs/mine --config.data.path=faces/",
        "--workdir=runs/mine                          # resume",
        "--from runs/mine@4000 --workdir=runs/again   # branch",
        "--from bundled --config.data.path=few_faces/ # fine-tune",
    )  # fmt: skip
    parser.add_argument(
        "--config", help="a config's name or path; --config.KEY=VALUE overrides one of its keys"
    )
    parser.add_argument(
        "--workdir", help="the run's folder, or a gs:// path (default: runs/CONFIG_NAME)"
    )
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="RUN@STEP",
        help="start from a saved state, or fine-tune an exported model or `bundled`",
    )
    parser.add_argument(
        "--extend", type=int, default=0, metavar="STEPS", help="add steps to the last stage"
    )
    group = parser.add_argument_group("on several hosts, each of which runs the same command")
    group.add_argument(
        "--distributed", action="store_true",
        help="find the others through Cloud TPU, Slurm, Open MPI or Kubernetes",
    )  # fmt: skip
    group.add_argument("--coordinator", metavar="ADDRESS:PORT", help="or name host 0's address,")
    group.add_argument("--hosts", type=int, metavar="N", help="how many there are,")
    group.add_argument("--host", type=int, metavar="I", help="and which this is, from 0")


def _add_prepare(commands: "Commands") -> None:
    parser = _command(
        commands, "prepare", "read a data set ahead of training",
        "faces/ --labels faces/train.csv --resolution 128 --out data/mine",
    )  # fmt: skip
    parser.add_argument(
        "source", type=lambda text: local_path(text) and text, help="a folder or a zip"
    )
    _add_source(parser)
    parser.add_argument(
        "--attributes",
        action=_Join,
        default="",
        help="the columns to use (default: all but names, ids, race and whole numbers)",
    )
    parser.add_argument(
        "--resolution", type=int, default=128, help="the largest size to train at (default: 128)"
    )
    _add_out(parser, None)


def _add_generate(commands: "Commands") -> None:
    parser = _command(
        commands, "generate", "make faces from a description",
        '--attributes "Male,Smiling,no Eyeglasses" --age 45 --count 8 --out out/',
        "--like out/0003_visible.png --amount 0.3 --out closer/",
    )  # fmt: skip
    _add_description(parser)
    parser.add_argument("--count", type=int, default=8, help="how many faces (default: 8)")
    parser.add_argument("--seed", type=int, default=0, help="the first face's seed (default: 0)")
    parser.add_argument(
        "--like", type=lambda text: int(text) if text.isdecimal() else text,
        help="vary this face: a PNG that generate wrote, or a seed with its earlier flags",
    )  # fmt: skip
    parser.add_argument("--amount", type=float, help="how far, from 0 to 1 (default: 0.4)")
    _add_out(parser, "out")


def _add_pictures(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", nargs="+", type=local_path, help="files, or folders of them")
    parser.add_argument("--current-age", help="the person's age now (default: estimated)")
    parser.add_argument(
        "--face", type=int, help="which face, counting from 1 at the left (default: the largest)"
    )
    parser.add_argument(
        "--aligned", action="store_true", help="the picture is cropped like the model's faces"
    )
    _add_out(parser, "out")


def _add_age(commands: "Commands") -> None:
    parser = _command(
        commands, "age", "show the person in a photo at other ages",
        "photo.jpg more/ --to 19-29,60+ --out out/",
        "group.jpg --face 2 --current-age 34",
    )  # fmt: skip
    _add_model(parser)
    parser.add_argument("--to", action=_Join, help="ages in years, or groups (default: all groups)")
    parser.add_argument(
        "--method", choices=("tuned", "encoder", "pixel", "identity", "combined"),
        help="tuned (the default) keeps the person best; the others are Age-cGAN's searches",
    )  # fmt: skip
    _add_pictures(parser)


def _add_edit(commands: "Commands") -> None:
    parser = _command(
        commands, "edit", "redraw a face in every modality, with other attributes or another age",
        "sketch.png --modality sketch --attributes Eyeglasses --age 60+ --out out/",
    )  # fmt: skip
    _add_description(parser)
    parser.add_argument("--modality", help="what the picture is (default: the model's first)")
    _add_pictures(parser)


def _add_studio(commands: "Commands") -> None:
    parser = _command(commands, "studio", "describe, age and edit faces in the browser", "")
    _add_model(parser)
    parser.add_argument("--port", type=int, help="(default: the first free one from 7860)")
    parser.add_argument("--open", action="store_true", help="open the page in a browser")


def _add_interpolate(commands: "Commands") -> None:
    parser = _command(
        commands, "interpolate", "animate one attribute, or the way from one face to another",
        "--attribute Smiling --out smile.gif",
        "--seeds 3,7 --frames 8 --out strip.png",
    )  # fmt: skip
    _add_description(parser)
    parser.add_argument("--attribute", help="the condition to change, such as Smiling or age")
    parser.add_argument(
        "--seeds",
        "--seed",
        type=seed_list,
        default=[0],
        help="the face, or the faces to pass through",
    )
    parser.add_argument("--frames", type=int, default=24, help="how many frames (default: 24)")
    _add_out(parser, "interpolation.gif")


def _add_identities(commands: "Commands") -> None:
    parser = _command(
        commands, "identities", "write a synthetic data set of distinct people",
        "--people 200 --vary age=25,45,65 --vary Smiling --seed 0 --out set/",
    )  # fmt: skip
    _add_model(parser)
    parser.add_argument("--people", type=int, default=100, help="how many (default: 100)")
    parser.add_argument(
        "--vary", action="append", metavar="NAME[=VALUES]",
        help="show each person under every value of this condition; repeat it for a grid",
    )  # fmt: skip
    parser.add_argument("--attributes", action=_Join, help='what all share, such as "no Beard"')
    parser.add_argument("--data", help="training faces that nobody may look like")
    parser.add_argument("--seed", type=int, default=0, help="chooses the people (default: 0)")
    _add_out(parser, "identities")


def _add_evaluate(commands: "Commands") -> None:
    parser = _command(
        commands, "evaluate", "measure a model, or any tool's images, against real faces",
        "--model runs/mine --data faces/ --labels faces/test.csv --out report/",
        "--model runs/mine --metrics fid,consistency --samples 2000",
        "--images other_tool/ --data faces/ --metrics fid,dinov2 --out report/",
        "--model runs/cufs --data CUFS/ --metrics matching --recogniser arcface.onnx",
    )  # fmt: skip
    _add_model(parser)
    parser.add_argument(
        "--images", type=local_path, help="a folder or zip of images to score, in place of a model"
    )
    parser.add_argument(
        "--image-labels", help="the table of --images, if it is not found by itself, or none"
    )
    parser.add_argument(
        "--resolution", type=int,
        help="the size to compare --images at (default: the largest that both sides have)",
    )  # fmt: skip
    parser.add_argument("--data", help="a source or prepared data (default: the run's own)")
    _add_source(parser)
    parser.add_argument(
        "--metrics", default="",
        help="any of fid, dinov2, lpips, attributes, consistency, identity, memorisation, matching "
        "(default: all but matching)",
    )  # fmt: skip
    parser.add_argument(
        "--samples",
        type=int,
        help="how many faces (default: as many as the real ones, up to 10,000)",
    )
    parser.add_argument(
        "--reference", choices=("train", "test"),
        help="which real faces (default: test if --labels names a test table, else train)",
    )  # fmt: skip
    parser.add_argument(
        "--inception", type=Path, help="the 2015 Inception weights, for FID on the published scale"
    )
    parser.add_argument(
        "--judge", choices=("finetuned", "frozen"), default="finetuned",
        help="how the attribute judge is trained; frozen is quicker and less accurate",
    )  # fmt: skip
    parser.add_argument(
        "--recogniser", type=local_path, metavar="FILE.onnx",
        help="your own, such as an ArcFace, for matching and memorisation (default: SFace)",
    )  # fmt: skip
    parser.add_argument(
        "--recogniser-pixels", metavar="ORDER,BLACK,WHITE",
        help="its input, such as bgr,-1,1 (default: rgb,-1,1, or rgb,0,255 if it scales itself)",
    )  # fmt: skip
    parser.add_argument("--show-real", action="store_true", help="let the report show real faces")
    parser.add_argument("--seed", type=int, default=0, help="the first face's seed (default: 0)")
    _add_out(parser, "report")


def _add_compare(commands: "Commands") -> None:
    parser = _command(
        commands, "compare", "show runs side by side on one page",
        "runs/a runs/b --out compare.html",
    )  # fmt: skip
    parser.add_argument("runs", nargs="+", help="two or more runs, each perhaps as RUN@STEP")
    _add_model(parser, flag=False)
    _add_out(parser, "compare.html")


def _add_encode(commands: "Commands") -> None:
    parser = _command(
        commands, "encode", "train the encoder that age and edit need, for any checkpoint",
        "runs/mine", "runs/mine@4000 --pairs 20000",
    )  # fmt: skip
    parser.add_argument("run", help="a run, for its best checkpoint, or RUN@STEP")
    parser.add_argument(
        "--pairs", type=int, help="generated faces to train on (default: the run's)"
    )
    _add_model(parser, flag=False)


def _add_export(commands: "Commands") -> None:
    parser = _command(
        commands,
        "export",
        "write the small folder that is shared with others",
        "runs/mine --out mine/",
    )
    parser.add_argument("model", help="a run, or RUN@STEP")
    _add_model(parser, flag=False)
    _add_out(parser, None)


def _add_info(commands: "Commands") -> None:
    parser = _command(commands, "info", "describe a model or a run", "", "runs/mine")
    parser.add_argument("model", nargs="?", help=_MODEL)


def _split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides = [], {}
    remaining = iter(arguments)
    for argument in remaining:
        if argument.startswith("--config."):
            key, equals, value = argument.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(remaining, "")
        else:
            rest.append(argument)
    return rest, overrides


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="mmface",
        description="Faces from attributes, in several modalities at once.",
        epilog='example: mmface generate --attributes "Smiling,Eyeglasses" --age 45 --out out/',
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for add in (
        _add_generate,
        _add_interpolate,
        _add_age,
        _add_edit,
        _add_studio,
        _add_identities,
        _add_prepare,
        _add_train,
        _add_encode,
        _add_evaluate,
        _add_compare,
        _add_export,
        _add_info,
    ):
        add(commands)
    rest, overrides = _split_overrides([_expand_home(word) for word in arguments])
    if rest and rest[0].startswith("-") and any(word.startswith("--config") for word in rest):
        rest.insert(0, "train")
    request = parser.parse_args(rest or ["--help"])
    if overrides and request.command != "train":
        parser.error("--config.KEY is only for train")
    request.overrides = overrides
    return request
