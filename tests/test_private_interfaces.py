"""Every interface of a library's that lae uses though it is not public. Other tests check what they do."""

import inspect
import pkgutil
import re
import sqlite3
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

USED_IN = {
    "torch:_fused_adam_": "engine/updates.py",
    "torch:_fused_adamw_": "engine/updates.py",
    "torch:_fused_sgd_": "engine/updates.py",
    "torch:ops.mkldnn._linear_pointwise": "engine/products.py",
    "hydra._internal.config_loader_impl:ConfigLoaderImpl": "grid.py",
    "hydra._internal.utils:create_config_search_path": "grid.py",
    "hydra._internal.core_plugins.basic_launcher:BasicLauncher": "cli/entry.py",
    "hydra.core.utils:JobReturn._return_value": "cli/entry.py",
    "mlflow.store.artifact.artifact_repository_registry:get_artifact_repository": "tracking/store.py",
    "mlflow.utils.credentials:get_default_host_creds": "tracking/store.py",
    "mlflow.utils.file_utils:local_file_uri_to_path": "tracking/store.py",
    "mlflow.utils.rest_utils:http_request": "tracking/store.py",
    "mlflow.store.db_migrations": "tracking/database.py",
}
COLUMNS = {  # in tracking/database.py
    "experiments": "experiment_id, artifact_location",
    "runs": "run_uuid, experiment_id, artifact_uri",
    "tags": "run_uuid, key",
}


@pytest.mark.parametrize("name", USED_IN)
def test_a_private_name_is_still_there(name):
    pkgutil.resolve_name(name)
    assert re.split("[.:]", name)[-1] in (ROOT / "lae" / USED_IN[name]).read_text()


def test_mlflow_still_lets_a_model_skip_its_type_hints():  # in tracking/exported_model.py
    assert "_skip_type_hint_validation" in inspect.getsource(pkgutil.resolve_name("mlflow.pyfunc.model"))


def test_mlflows_tables_still_have_these_columns(store):
    for table, columns in COLUMNS.items():
        cursor = sqlite3.connect(store).execute(f"SELECT {columns} FROM {table}")
        assert len(cursor.description) == len(columns.split())


def test_lbfgs_still_keeps_all_its_state_under_the_first_parameter():  # in engine/updates.py
    parameters = [torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)]
    optimizer = torch.optim.LBFGS(parameters)
    optimizer.step(lambda: torch.tensor(0.0))
    assert [key is parameters[0] for key in optimizer.state] == [True]


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam"])
def test_the_built_in_optimizers_still_leave_the_compiler_unloaded(optimizer):  # in engine/updates.py
    fit = f"lae.Autoencoder(1, optimizer={optimizer!r}, epochs=1).fit([[0, 1], [1, 0], [2, 3]])"
    subprocess.run(
        [sys.executable, "-c", f"import lae, sys; {fit}; sys.exit('torch._dynamo' in sys.modules)"], check=True
    )
