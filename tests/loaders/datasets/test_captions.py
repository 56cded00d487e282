"""Image paths and captions from a CSV file."""

import pytest

from shardmill import SourceError
from shardmill.loaders import (
    CLIPDataSource,
    OpenCVLoadImageMap,
)


class TestCaptions:
    PAIRS = (("images/0.jpg", "NA"), ("images/1.jpg", "007"), ("images/2.jpg", 'a "b",\nc; é'))

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    @pytest.mark.parametrize(
        "text",
        [
            'image_path,txt\nimages/0.jpg,NA\nimages/1.jpg,007\nimages/2.jpg,"a ""b"",\nc; é"',
            'My pairs\r\n\r\nTXT;id;"Image_Path"\r\nNA;1;images/0.jpg\r\n;;\r\n007;2;images/1.jpg'
            '\r\n"a ""b"",\nc; é";3;images/2.jpg\r\n',
            'image_path, txt\nimages/0.jpg, NA\nimages/1.jpg, 007\nimages/2.jpg, "a ""b"",\nc; é"',
        ],
        ids=["plain", "spreadsheet", "typed"],
    )
    def test_captions_stay_text_and_paths_start_from_the_csv(self, place, text, encoding):
        source = CLIPDataSource((place / "pairs.csv").write(text.encode(encoding)))
        assert list(source) == [(place / path, caption) for path, caption in self.PAIRS]

    @pytest.mark.parametrize(
        ("data", "cause"),
        [
            (b"image_path,txt\n", "no rows"),
            (b"path,caption\na,b\n", "no header"),
            (b"image_path,txt\na.jpg,one, two\n", "line 2: it has 3 cells"),
            (b"image_path,txt\na.jpg,b\nc.jpg\n", "line 3: it has 1 cells"),
            (b'image_path,txt\na.jpg,"open\nb.jpg,c\n', "unexpected end"),
            (b"image_path,txt\na.jpg,caf\xe9\n", "line 2, is not UTF-8"),
        ],
    )
    def test_a_file_that_could_be_misread_is_refused(self, disk, data, cause):
        with pytest.raises(SourceError, match=cause):
            CLIPDataSource((disk / "pairs.csv").write(data))

    def test_the_sample_has_its_ten_pairs(self, samples):
        source = CLIPDataSource(samples / "captions/captions.csv")
        assert [OpenCVLoadImageMap().map(pair)[0].ndim for pair in source] == [3] * 10
