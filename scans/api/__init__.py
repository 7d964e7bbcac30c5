from ninja import Router

router = Router(tags=["scans"])
for part in ("instances", "fleet", "settings", "scans", "findings", "triage"):
    router.add_router("", f"scans.api.{part}.router")
router.add_router("", "scans.monitoring.api.router")
router.add_router("", "scans.snapshots.api.router")
router.add_router("", "scans.watching.api.router")
