"""The names of the scores."""

KS = (20, 50, 100)
METRICS = [f"{name}@{k}" for name in ("R", "mR", "zR", "F", "MR", "mT", "ngR", "ngmR", "ngzR") for k in KS]
OPEN_IMAGES_METRICS = [
    *("score_wtd", "wmAP_rel", "wmAP_phr", "score_unweighted", "mAP_rel", "mAP_phr"),
    *(f"oi_R@{k}{averaging}" for averaging in ("", "_per_image") for k in KS),
]
