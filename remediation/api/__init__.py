from ninja import Router

from remediation.api import requests, rules

router = Router()
router.add_router("", requests.router)
router.add_router("", rules.router)
