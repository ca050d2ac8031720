"""The released import path of what plug-ins need for schemas."""

from assay.asks import Schema as Schema
from assay.chat.json_text import begins_json as begins_json
from assay.chat.json_text import load as load
from assay.client.requests import response_format as response_format
from assay.oracles.schemas import breach as breach
from assay.oracles.schemas import closed_object as closed_object
from assay.oracles.schemas import one_of as one_of
from assay.schemafiles import MAX_ITEMS as MAX_ITEMS
from assay.schemafiles import check_schema as check_schema
from assay.schemafiles import read_items as read_items
