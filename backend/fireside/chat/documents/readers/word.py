"""Word's .docx, with its tables, text boxes and notes, and with tracked changes accepted."""

import io

import mammoth

from fireside.chat.documents.readers.html import markdown


def read(name: str, data: bytes) -> str:
    without_pictures = mammoth.images.img_element(lambda picture: {})
    return markdown(mammoth.convert_to_html(io.BytesIO(data), convert_image=without_pictures).value)
