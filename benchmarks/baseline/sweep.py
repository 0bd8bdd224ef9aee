"""The Hydra + MLflow sweep that this project is timed against. Run it in an empty folder.

python sweep.py -m k=8,32,64,128 schedule=cosine,constant
python sweep.py -m k=8,32,64,128 schedule=cosine,constant style=tuned hydra/launcher=joblib
"""

import os
from dataclasses import dataclass
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig


@dataclass
class Config:
    style: str = "plain"
    k: int = 32
    schedule: str = "cosine"
    init: str = "default"
    tied: bool = True
    hidden: int = 0  # above 0: a ReLU autoencoder with one hidden layer of this width on each side
    center: bool = True
    rows: int = 10_000
    epochs: int = 50
    batch_size: int = 128
    lr: float = 1e-3
    seed: int = 0
    device: str = "cpu"
    store: str = str(Path("baseline.db").resolve())


ConfigStore.instance().store(name="config", node=Config)


@hydra.main(version_base="1.3", config_name="config")
def main(cfg: DictConfig) -> float:
    from textbook import run

    return run(cfg)


if __name__ == "__main__":
    from mlflow import MlflowClient

    MlflowClient(f"sqlite:///{Config.store}").search_experiments()  # parallel workers race to create a new store
    main()
