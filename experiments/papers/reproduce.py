"""Rebuilds a table or a figure of either paper on your data, training whatever it needs.

    python -m experiments.papers.reproduce table2 faces/ --minutes 60 --out results/mine

Tables are written as Markdown, CSV and LaTeX, and figures as PNG. Results that share an --out share
their runs, and the same command carries on after an interruption.

Att2MFace's, for which it trains Att2MFace and whatever is named:
  table2, table4   FID and LPIPS, and the attribute error, with the baselines and our recipe
  figure6, budget  The same methods' faces, and their steps
  figure11         Batch, instance and feature normalisation
  figure12         Growth
  figure13, figure14  Blends of attributes and of noise, with our recipe
Age-cGAN's:
  age-table1       How often reconstructions are recognised. It needs the dev extra's dlib
  age-figure2, age-figure3  Generated faces at each age, and real ones rebuilt and aged
"""

import argparse
import functools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import mmface_jax
from experiments import typeset
from experiments.papers import age_cgan_results, att2mface_results
from experiments.papers.study import Study
from mmface_jax import Diverged, UserError
from mmface_jax.cli.parser import local_path, seed_list
from mmface_jax.config.names import listed
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.io import images
from mmface_jax.main import show_messages

_ATT2MFACE = "table2", "table4", "figure6", "figure11", "figure12", "figure13", "figure14", "budget"
RESULTS = {
    **{name: getattr(att2mface_results, name) for name in _ATT2MFACE},
    **{f"age-{name}": getattr(age_cgan_results, name) for name in ("table1", "figure2", "figure3")},
}


def settings_file(path: str) -> Any:
    try:
        return json.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path} cannot be read as JSON: {error}") from None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("results", type=listed, help="any of the above, with commas between")
    add("data", type=local_path, help="a source, or prepared data")
    for key in ("labels", "attributes", "modalities"):
        add(f"--{key}", default="", help="as in `mmface prepare`")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float, help="for each run's steps, on this machine")
    budget.add_argument("--steps", type=int, help="for each run")
    add("--resolution", type=int, choices=RESOLUTIONS[1:], default=64, help="default: 64")
    add("--seeds", type=seed_list, default=[0], help="such as 0,1,2")
    add("--samples", type=int, default=5000, help="faces per metric (default: 5000)")
    add(
        "--settings",
        type=settings_file,
        default={},
        help="changes per method, as few_minutes.json has them",
    )
    add("--stand-ins", action="store_true", help="age-figure3 of generated faces, not real ones")
    add("--out", type=local_path, required=True, help="a folder for one data set and budget")
    request = parser.parse_args()
    if unknown := [name for name in request.results or [""] if name not in RESULTS]:
        parser.error(f"there is no '{unknown[0]}'. Choose from: {', '.join(RESULTS)}")
    if not ((request.minutes or request.steps or 0) > 0 and request.seeds):
        parser.error("give a budget above 0, and at least one seed")
    if not request.data.exists():
        parser.error(f"there is no data at {request.data}")
    return request


def main() -> None:
    request = parse()
    mmface_jax.keep_freed_memory()
    show_messages()
    source = {key: getattr(request, key) for key in ("labels", "attributes", "modalities")}
    study = Study(
        source={"path": str(request.data.resolve()), **source},
        settings=request.settings,
        **{
            k: getattr(request, k)
            for k in ("out", "resolution", "minutes", "steps", "seeds", "samples")
        },
    )
    RESULTS["age-figure3"] = functools.partial(RESULTS["age-figure3"], stand_ins=request.stand_ins)
    for name in request.results:
        made = RESULTS[name](study)
        for part in made if isinstance(made, tuple) else [made]:
            if isinstance(part, np.ndarray):
                images.save_png(part, study.out / f"{name}.png")
            else:
                typeset.write(part, study.out / name)
        print("Wrote", *sorted(study.out.glob(f"{name}.*")))


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError, Diverged) as error:
        print(f"reproduce: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("To carry on with the whole study, repeat this command.", file=sys.stderr)
        sys.exit(130)
