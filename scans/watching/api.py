from ninja import Router

router = Router(tags=["Hot keys"])
