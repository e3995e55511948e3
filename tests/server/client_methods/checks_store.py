from support.client_checks import checks, unique


@checks("store.put_item", "store.get_item", "store.delete_item")
def an_item_is_stored_replaced_and_deleted(client, served):
    place = [unique(), "notes"]
    client.store.put_item(place, "diet", {"text": "no nuts"}, index=False, ttl=5)
    first = client.store.get_item(place, "diet", refresh_ttl=True)
    assert (first["namespace"], first["key"], first["value"]) == (place, "diet", {"text": "no nuts"})
    client.store.put_item(place, "diet", {"text": "vegan"})
    second = client.store.get_item(place, "diet")
    assert (second["value"], second["created_at"]) == ({"text": "vegan"}, first["created_at"])
    client.store.delete_item(place, "diet")
    assert client.store.get_item(place, "diet") is None


@checks("store.search_items", "store.list_namespaces")
def items_and_namespaces_are_found(client, served):
    user = unique()
    for number, kind in enumerate(["notes", "notes", "tasks"]):
        client.store.put_item([user, kind], str(number), {"number": number})

    def keys(*prefix, **more):
        return [item["key"] for item in client.store.search_items([user, *prefix], **more)["items"]]

    assert (keys(), keys("notes"), keys(limit=1, offset=1)) == (["2", "1", "0"], ["1", "0"], ["1"])
    assert keys(filter={"number": 0}) == ["0"]
    assert client.store.list_namespaces([user])["namespaces"] == [[user, "notes"], [user, "tasks"]]
    assert client.store.list_namespaces([user], suffix=["tasks"], max_depth=1)["namespaces"] == [[user]]
