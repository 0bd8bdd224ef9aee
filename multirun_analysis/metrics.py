"""What each metric is called in a report, and which way is better."""

TITLES = {
    "loss/train": "training error",
    "loss/test": "test error",
    "pca/loss_train": "PCA's training error",
    "pca/loss_test": "PCA's test error",
    "decoder/angle_mean_deg": "mean angle (°)",
    "decoder/angle_max_deg": "largest angle (°)",
    "decoder/grassmann": "Grassmann distance",
    "encoder/angle_mean_deg": "encoder's mean angle (°)",
    "encoder/angle_max_deg": "encoder's largest angle (°)",
    "encoder/grassmann": "encoder's Grassmann distance",
    "floor/angle_mean_deg": "floor of the mean angle (°)",
    "accuracy/codes": "accuracy",
    "accuracy/pca": "accuracy on PCA's codes",
    "accuracy/raw": "accuracy on the features",
    "axes/distance": "axis-alignment distance",
    "axes/unit_angle_mean_deg": "unit to own axis (°)",
    "axes/non_orthogonality": "non-orthogonality",
    "axes/prefix_overlap": "prefix overlap",
    "axes/effective_rank": "effective rank",
    "encoder/low_variance_share": "encoder's low-variance share",
    "l2/axis_distance": "recovered axes' distance",
    "l2/eigenvalue_error": "recovered eigenvalues' error",
}
# What a run would reach if it found its own optimum, or PCA's.
FLOORS = {
    "loss/train": "pca/loss_train",
    "loss/test": "pca/loss_test",
    "accuracy/codes": "accuracy/pca",
    **{
        f"{side}/{name}": f"floor/{name}"
        for side in ("decoder", "encoder")
        for name in ("angle_mean_deg", "angle_max_deg", "grassmann")
    },
}


def title(metric: str) -> str:
    return TITLES.get(metric, metric)


def higher_is_better(metric: str) -> bool:
    return metric.startswith("accuracy/") or metric in ("axes/prefix_overlap", "axes/effective_rank")
