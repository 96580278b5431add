"""Routes and schemas, a file per resource."""
