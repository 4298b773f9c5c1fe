"""Prints the licences of the crates that the command and its plug-ins are built from."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def main() -> None:
    shipped = [f"--package=tagwire-{name}" for name in ("cli", "ompi-plugin", "plugins")]
    tree = cargo("tree", *shipped, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            files = sorted(Path(crate["manifest_path"]).parent.glob("LICEN[CS]E*"))
            texts = [file.read_text().strip() for file in files if file.is_file()]
            for text in texts or [crate["license"]]:
                users[text].append(f"{crate['name']} {crate['version']}")
    for text, names in users.items():
        print("=" * 80, ", ".join(names), "", text, "", sep="\n")


if __name__ == "__main__":
    main()
