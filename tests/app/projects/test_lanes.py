import gc
import weakref

from geoshot.app.projects.lanes import in_lane
from geoshot.app.settings import Settings
from geoshot.app.uploads import Upload
from stack import happens, swatch


def test_what_the_work_used_is_freed_without_the_garbage_collector():
    class Version:
        def measure(self, data):
            return len(data)

    photo = swatch("red", 0)
    version = Version()
    remembered = weakref.ref(version)
    gc.disable()
    try:
        upload = Upload("red.png", len(photo), lambda: photo)
        assert in_lane(Settings(), upload, version.measure).result() == len(photo)
        del version
        assert happens(lambda: remembered() is None, 5)
    finally:
        gc.enable()
