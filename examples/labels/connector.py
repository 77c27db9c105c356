"""A connector that makes return labels, as a shipping system would. It speaks MCP on stdio.

It knows the orders of the example inbox. A label is a one-page PDF that no carrier accepts.
"""

import base64
import io
from typing import NamedTuple

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject, TextStringObject


class Order(NamedTuple):
    name: str
    email: str


ORDERS = {
    "47702": Order("Greg Lindqvist", "greg@lindqvist.example"),
    "47950": Order("Tom Okafor", "tom@okafor.example"),
    "48077": Order("Mei Tanaka", "mei.tanaka@post.example"),
    "48213": Order("Ana Ruiz", "ana.ruiz@ruiz.example"),
}
RETURNS = "Example Outdoor, Returns", "Werftallee 7", "24103 Kiel"

server = MCPServer("labels")


@server.tool(structured_output=False)
def get_label(order: str) -> dict[str, str]:
    """The return label of an order. It changes nothing, and gives the same file each time."""
    if (found := ORDERS.get(order)) is None:
        raise ToolError("There is no such order. Give its five digits.")
    lines = f"Return of order {order}", f"From: {found.name}", "", "To:", *RETURNS
    return {
        "filename": f"Return label {order}.pdf",
        "contentType": "application/pdf",
        "contentBase64": base64.b64encode(page_with(lines)).decode(),
        "customer": found.email,
    }


def page_with(lines: tuple[str, ...]) -> bytes:
    def named(**entries: object) -> DictionaryObject:
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, file = PdfWriter(), io.BytesIO()
    page, content = writer.add_blank_page(298, 420), ContentStream(None, writer)  # A6, in points
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page[NameObject("/Resources")] = named(Font=named(F1=font))
    content.set_data(b"BT /F1 14 Tf 20 TL 30 390 Td")
    content.operations += [([TextStringObject(line)], b"'") for line in lines] + [([], b"ET")]
    page.replace_contents(content)
    writer.write(file)
    return file.getvalue()


if __name__ == "__main__":
    server.run()
