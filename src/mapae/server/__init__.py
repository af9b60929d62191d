"""Mapae over HTTP. `app` puts it together; every route acts through a `Desk`."""
