"""Wire formats. A protocol turns an ask into a request, and the bytes that came back into a reply."""
