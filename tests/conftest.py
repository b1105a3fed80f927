import gc


def pytest_collection_finish():
    """Keep the collector from walking every test and library over and over."""
    gc.freeze()
    gc.set_threshold(50_000)
