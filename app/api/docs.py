"""The page on which users try the API."""

from fastapi import APIRouter
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

ASSETS = "/docs/assets"

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def page() -> HTMLResponse:
    """Its links are relative, so that it works under any path that a proxy gives it."""
    return get_swagger_ui_html(
        title="Nightschool's API",
        openapi_url="./openapi.json",
        swagger_js_url=f".{ASSETS}/swagger-ui-bundle.js",
        swagger_css_url=f".{ASSETS}/swagger-ui.css",
        swagger_favicon_url=f".{ASSETS}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},  # which would be sent the page's address
    )
