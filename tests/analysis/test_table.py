from pathlib import Path

import pandas as pd
import pytest

from orchestrator.analysis import find_outliers, read_table
from orchestrator.model.errors import InputError

PUBLIC = Path(__file__).parents[3] / "shared/data/throughput"
GPUS = [f"gpu{n}" for n in range(8)]
# What EXPECTED.tsv says of each table, in words. Every device that is not named is ok.
EXPECTED = {
    "dgx_a100x8.csv": {("gpu0", "gflops"): "slow"},
    "superbench_gpuburn_a100x8.csv": {},
    "nvbandwidth24_h100x8.csv": {},
    "nvbandwidth15_4090x8.csv": {("gpu1", "h2d_ce_gbps"): "suspect", ("gpu2", "h2d_ce_gbps"): "suspect"},
    "gminer372_mixed.csv": {("gpu1", "mhs"): "unassessed"},
    "dcgm215_missing.csv": {(gpu, "gflops"): "no_data" for gpu in GPUS[2:]},
    "ethminer859_x4.csv": {("gpu3", "mhs"): "slow"},
    "xmrstak64_k20x2.csv": {("gpu0", "hs"): "suspect"},
    "gpuburn123_v100x8_zero.csv": {(gpu, "gflops"): "no_data" for gpu in GPUS},
}


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public throughput tables are not beside this checkout")
@pytest.mark.parametrize("name", EXPECTED)
def test_public_tables(name: str) -> None:
    assert set(pd.read_csv(PUBLIC / "EXPECTED.tsv", sep="\t")["file"]) == set(EXPECTED)
    found = find_outliers(read_table(PUBLIC / name).metrics)
    assert {(r.device, r.metric): r.verdict for r in found.itertuples() if r.verdict != "ok"} == EXPECTED[name]
    assert len(found) == len(pd.read_csv(PUBLIC / name))


def saved(folder: Path, text: str | bytes) -> Path:
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "device,value\n007,1234.5\nNA,900\n",
        "device;value\r\n007;1234,5\r\nNA;900\r\n",
        "sep=;\ndevice;value\n007;1.234,5\nNA;900\n",
        "device;value\n007;1\N{NO-BREAK SPACE}234,50\nNA;900\n",
        'device,value\n007,"1,234.5"\nNA,9e2',
        "device\tvalue\r007\t1234.5\rNA\t900\r",
        "\ufeff Device , VALUE \n 007 , 1234.5 \nNA,900\n",
        "Burn-in, rack 4; device value check\n\ndevice,value\n\n007,1234.5\n,\nNA,900\n\n",
        'note,value,,device,\nfine,1234.5,,007,\n"two\nlines",900,,NA,\n',
        "device,value\n007,1234.5\ndevice,value\n# second host\nNA,900\nTotal,2134.5\n",
    ],
)
def test_dialects(tmp_path: Path, text: str) -> None:
    assert read_table(saved(tmp_path, text)).metrics.to_numpy().tolist() == [["007", 1234.5], ["NA", 900]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("device,value\n", "a header and no rows"),
        ("gpu,gflops\na,1\n", "no header with `device` and `value`; it has 'gpu,gflops'"),
        ("device,value\na,1\nb,12,5\n", "line 3: .* does not fit"),
        ("device,value\na,1\nexported on Monday\n", "line 3: .* does not fit"),
        ("device,value\na,19 TFLOPS\n", "line 2: the value '19 TFLOPS' is not a number"),
        ("device,value\na,1e999\n", "line 2: .* too large"),
        ("device;value\na;1,5\nb;1.5\n", "line 3: '1.5' does not have the column's decimal mark"),
        ("device;value\na;950\nb;1.020\n", "line 3: '1.020' is ambiguous"),
        ("device\tvalue\na\t950\nb\t1.020\n", "line 3: '1.020' is ambiguous"),
        ('device,value\na,"1,020"\n', "line 2: '1,020' is ambiguous"),
        ("device,value\n,1\n", "line 2: the device is empty"),
        ("device,model,value\na,A100,1\nb,,1\n", "line 3: the board is empty"),
        ("device,value,Value\na,1,2\n", "2 columns for 'value'"),
        ("device,value,better\na,1,up\n", "line 2: better is 'up'"),
        ('device,value\n"a,1\nb,2\n', "line 2: .* Check the quotes"),
        ("device,value\na,1\n".encode("utf-16"), "line 1 is not UTF-8"),
        (b"PAR1 and no more", "not a whole Parquet file"),
    ],
)
def test_refusals_name_the_cause(tmp_path: Path, text: str | bytes, message: str) -> None:
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text))


def test_the_decimal_mark_can_be_given(tmp_path: Path) -> None:
    path = saved(tmp_path, "device;value\na;950\nb;1.020\n")
    assert list(read_table(path, decimal=",").metrics["value"]) == [950, 1020]
    assert list(read_table(path, decimal=".").metrics["value"]) == [950, 1.02]


def test_letter_case_parts_no_peers(tmp_path: Path) -> None:
    text = "device,Model,metric,value\na,A100,MHS,30\nb,a100,mhs,100\nc,A100,mhs,100\nd,A100,mhs,N/A\n"
    found = find_outliers(read_table(saved(tmp_path, text)).metrics)
    assert list(found["verdict"]) == ["slow", "ok", "ok", "no_data"]


def test_rows_that_an_extra_column_tells_apart_are_not_merged_in_silence(tmp_path: Path) -> None:
    path = saved(tmp_path, "device,dtype,value\na,fp16,300\na,fp32,20\n")
    assert "differ in 'dtype'" in read_table(path).notes[0]
    table = read_table(path, ["DType"])
    assert (table.axes, table.notes) == (["dtype"], [])


def test_parquet(tmp_path: Path) -> None:
    frame = pd.DataFrame({"Device": [0, 1, 2], "Value": [1.234, 950, None]}).set_index("Device")
    frame.to_parquet(tmp_path / "table.parquet")
    metrics = read_table(tmp_path / "table.parquet").metrics
    assert metrics.fillna(-1).to_numpy().tolist() == [["0", 1.234], ["1", 950], ["2", -1]]


def test_an_endless_file_is_refused() -> None:
    with pytest.raises(InputError, match="larger than 64 MiB"):
        read_table(Path("/dev/zero"))
