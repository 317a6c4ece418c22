def trend_page(*a: object) -> str:
    return ""
