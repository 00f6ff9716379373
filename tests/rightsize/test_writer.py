"""What the controller says when it can't write."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from aliquot.kube.client.api import ApiError
from aliquot.kube.objects.right_sizing import Store
from aliquot.rightsize.writer import Writer
from aliquot.support.errors import AliquotError


def test_a_deleted_store_that_it_may_not_create_is_named_with_the_fix():
    api = AsyncMock(**{"get.side_effect": ApiError(404, "not found"), "post.side_effect": ApiError(403, "forbidden")})
    writer = Writer(api, "gpus")
    loaded = asyncio.run(writer.load())
    with pytest.raises(AliquotError, match=r"gpus/aliquot-rightsize is missing.* Upgrade the chart"):
        asyncio.run(writer.save(Store(), loaded))
