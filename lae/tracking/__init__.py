"""The only code that talks to MLflow."""

import os

# MLflow would report usage to its makers from the moment that it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
