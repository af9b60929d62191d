openapi: 3.1.0
info: {title: Customers, version: "1"}
servers: [{url: /v1}]
paths:
  /customers:
    get:
      operationId: lookup_customer
      summary: Find a customer by phone number.
      parameters:
        - {name: phone, in: query, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/Branch"
      responses:
        200: {description: The customer.}
        404: {description: No such customer.}
  /customers/{customer_id}/summary:
    get:
      operationId: query_transaction_summary
      summary: What a customer spent in the last 30 days.
      parameters:
        - {name: customer_id, in: path, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/Branch"
      responses:
        200: {description: The summary.}
        404: {description: No such customer.}
components:
  parameters:
    Branch: {name: branch, in: query, required: true, schema: {type: string}}
