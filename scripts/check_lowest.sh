#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, and uses lae on those from an empty folder.
# Usage: scripts/check_lowest.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=$checkout/.venv-lowest
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset LAE_DATA_DIR MLFLOW_TRACKING_URI

"$1" - "$checkout/pyproject.toml" >"$work/lowest.txt" <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    for requirement in tomllib.load(file)["project"]["dependencies"]:
        print(requirement.split(",")[0].replace(">=", "=="))
PYTHON
"$1" -m venv "$venv"
"$venv/bin/pip" install --quiet --constraint "$work/lowest.txt" --editable "$checkout"

cd "$work"
python=$venv/bin/python
"$python" -m lae.train -m k=4,8 architecture=tied,mlp optimizer=adam,sgd seed=0,1 epochs=2
"$python" -m multirun_analysis report --out report
grep -q '^8,tied,adam,loss/test,2,' report/summary.csv

"$python" -c 'from sklearn.datasets import load_wine; load_wine(as_frame=True).frame.to_csv("wine.csv")'
"$python" -m lae.train dataset=file dataset.path=wine.csv preprocess=standardize | tee trained.txt
"$python" -m lae.apply encode "$(grep -oP 'encode \K\w+' trained.txt)" wine.csv --out codes.csv
test "$(wc -l <codes.csv)" -eq 179
echo "The lowest versions work."
