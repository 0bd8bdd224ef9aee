#!/usr/bin/env bash
# Installs lae as users do, and runs it from an empty folder. PYTHON lends its libraries, which saves installing
# PyTorch twice more. Usage: scripts/check_install.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$("$1" -c 'import sys; print(sys.executable)')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset LAE_DATA_DIR MLFLOW_TRACKING_URI
libraries() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

"$python" -m build --outdir "$work/dist" "$checkout" >"$work/build.log" # an sdist, and the wheel from that
for source in "$work"/dist/*.whl "git+file://$checkout"; do
    place=$(mktemp -d -p "$work")
    "$python" -m venv "$place/venv"
    "$place/venv/bin/pip" install --quiet --no-deps "$source"
    libraries "$python" >"$(libraries "$place/venv/bin/python")/borrowed.pth"
    mkdir "$place/empty"
    cd "$place/empty"
    "$place/venv/bin/python" -c 'import sys, lae; assert lae.__file__.startswith(sys.prefix), lae.__file__'
    "$place/venv/bin/python" -m lae.train -m k=4,8 seed=0,1 epochs=2
    "$place/venv/bin/python" -m multirun_analysis report --out report
    grep -q '^8,loss/test,2,' report/summary.csv
done
echo "The wheel and the git install both work."
