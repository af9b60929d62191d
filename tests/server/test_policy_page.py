async def test_only_those_who_cover_all_tenants_see_the_policy_history(serve, shop):
    await serve([], *shop.tools)
    served = await serve([], *shop.tools, tools={"refund": {"card": "<b>Refund</b>"}})

    pages = {
        user: await (await served.browser(user)).get("/policy") for user in ("hq", "seo", "kim")
    }

    assert [page.status_code for page in pages.values()] == [200, 403, 403]
    assert served.runtime.policy.version in pages["hq"].text
    assert "&lt;b&gt;Refund" in pages["hq"].text
    assert "<b>Refund" not in pages["hq"].text
