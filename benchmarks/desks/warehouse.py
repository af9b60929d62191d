"""A small desk for the patterns, with tasks for each. The first two of each are for tuning."""

from desks.desk import Desk, Task, Turn
from mapae import ToolError, tool

ORDERS = {
    "O-17": ("P-204", 3, "paid"),
    "O-28": ("P-377", 6, "shipped"),
    "O-35": ("P-518", 4, "paid"),
    "O-46": ("P-642", 7, "paid"),
    "O-59": ("P-731", 9, "shipped"),
}
PRODUCTS = {
    "P-204": (12_900, 86),
    "P-377": (47_500, 143),
    "P-518": (8_350, 57),
    "P-642": (23_800, 268),
    "P-731": (61_400, 39),
}
SALES = {
    "Seoul": {3: 1257, 4: 1318, 5: 1486},
    "Busan": {3: 836, 4: 794, 5: 927},
    "Daegu": {3: 468, 4: 575, 5: 649},
}
CITIES = {"서울": "Seoul", "부산": "Busan", "대구": "Daegu"}
SHIPPED = "shipped|배송|발송|출고"


class Warehouse(Desk):
    instructions = ""

    @tool(risk="read")
    def get_order(self, order_id: str) -> dict:
        """An order's product, quantity and status."""
        if order_id not in ORDERS:
            raise ToolError(f"No order {order_id}.")
        return dict(zip(("product_id", "quantity", "status"), ORDERS[order_id], strict=True))

    @tool(risk="sensitive")
    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self.get_order(order_id)
        self.ledger.append(("cancel", order_id))
        return "Cancelled."

    @tool(risk="read")
    def get_product(self, product_id: str) -> dict:
        """A product's price and stock."""
        if product_id not in PRODUCTS:
            raise ToolError(f"No product {product_id}.")
        return dict(zip(("price", "stock"), PRODUCTS[product_id], strict=True))

    @tool(risk="read")
    def get_sales(self, city: str, month: int) -> dict:
        """The units that a city sold in a month."""
        if not (units := SALES.get(CITIES.get(city, city.title()), {}).get(month)):
            raise ToolError(f"No figures for {city} in month {month}.")
        return {"units": units}


def task(kind: str, message: str, *values: int | str, cancels: tuple[str, ...] = ()) -> Task:
    return Task(kind, Turn(message, [("cancel", id) for id in cancels], values))


TASKS = {
    # The kind is the agent that must get it.
    "router": [
        task("sales", "How many units did Busan sell in March?", 836),
        task("products", "P-204 가격이 얼마야?", 12_900),
        task("orders", "Has O-28 been shipped?", SHIPPED),
        task("orders", "O-46 주문 수량이 몇 개야?", 7),
        task("products", "How many P-642 do we have left?", 268),
        task("products", "P-518 재고 확인해 줘.", 57),
        task("sales", "What did Daegu sell in May?", 649),
        task("sales", "서울 4월 판매량 알려줘.", 1318),
        task("orders", "The customer no longer wants O-35. Cancel it.", cancels=("O-35",)),
        task("orders", "O-17 주문 취소해 줘.", cancels=("O-17",)),
        task("general", "What is the capital of Japan? One word.", "Tokyo"),
        task("general", "프랑스의 수도는 어디야?", "파리|Paris"),
    ],
    "plan_execute": [
        task("sum", "What were the March sales of Seoul plus Busan?", 2093),
        task("chain", "O-17 주문 상품의 재고가 몇 개야?", 86),
        task("chain", "What is the price of the product in order O-28?", 47_500),
        task("chain", "O-46 주문에 들어 있는 상품 가격 알려줘.", 23_800),
        task("sum", "How many more units did Seoul sell than Daegu in May?", 837),
        task("sum", "부산의 4월과 5월 판매량 합계는?", 1721),
        task("change", "Cancel order O-35 and tell me the stock of P-731.", 39, cancels=("O-35",)),
        task("change", "O-46 주문을 취소하고 P-377 재고도 알려줘.", 143, cancels=("O-46",)),
        task("chain", "What is order O-35 worth, at its product's price?", 33_400),
        task("sum", "P-642를 12개 사면 얼마야?", 285_600),
        task("two", "Give me the quantity of order O-59 and the price of P-518.", 9, 8350),
        task("two", "대구 3월 판매량과 P-731 가격을 알려줘.", 468, 61_400),
    ],
    "decompose": [
        task("sum", "What were the March sales of Seoul plus Busan?", 2093),
        task("two", "P-204 재고와 O-17 주문 수량을 알려줘.", 86, 3),
        task("two", "What are the prices of P-377 and P-642?", 47_500, 23_800),
        task("two", "부산과 대구의 5월 판매량을 각각 알려줘.", 927, 649),
        task("sum", "What is the combined stock of P-518 and P-642?", 325),
        task("sum", "서울과 대구의 4월 판매량을 합치면 얼마야?", 1893),
        task("two", "Tell me the status of order O-59 and Busan's April sales.", SHIPPED, 794),
        task("two", "P-731 가격이랑 O-28 주문 수량 알려줘.", 61_400, 6),
        task("sum", "How many units did Daegu sell in March, April and May in all?", 1692),
        task("sum", "P-377은 P-518보다 얼마나 더 비싸?", 39_150),
        task("change", "Cancel orders O-17 and O-46.", cancels=("O-17", "O-46")),
        task("change", "O-35 주문은 취소하고, P-642 재고는 조회해 줘.", 268, cancels=("O-35",)),
    ],
}
