"""Print the lowest version that pyproject.toml allows of each requirement but torch."""

import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if ">=" in requirement and not requirement.startswith("torch"):
        print(requirement.replace(">=", "=="))
