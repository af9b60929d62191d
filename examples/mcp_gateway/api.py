"""A stand-in for an internal REST API. It knows nothing of roles, masking or audit."""

import sys

import uvicorn
from fastapi import FastAPI, HTTPException

app = FastAPI()

CUSTOMERS = [
    {
        "customer_id": "C-1001",
        "name": "김민준",
        "phone": "010-2345-6789",
        "resident_number": "900101-1234568",
        "grade": "gold",
        "branch": "seoul",
        "credit_memo": "Late twice in 2024.",
    },
    {"customer_id": "C-2001", "name": "이서연", "phone": "010-9876-5432", "branch": "busan"},
]
SPENDING = {"C-1001": [1_250_000, 84_000, 2_136_500], "C-2001": [45_000]}


def find(branch: str, field: str, value: str) -> dict:
    for customer in CUSTOMERS:
        if customer["branch"] == branch and customer[field] == value:
            return customer
    raise HTTPException(404, "No such customer at this branch.")


@app.get("/v1/customers")
def lookup_customer(phone: str, branch: str) -> dict:
    return find(branch, "phone", phone)


@app.get("/v1/customers/{customer_id}/summary")
def query_transaction_summary(customer_id: str, branch: str) -> dict:
    amounts = SPENDING[find(branch, "customer_id", customer_id)["customer_id"]]
    return {"count": len(amounts), "total": sum(amounts), "largest": max(amounts)}


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8100)
