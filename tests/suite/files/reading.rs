//! Files as other programs save them, and files that are broken.

use super::bench::Bench;

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let bench = Bench::start();
    let plain = "name,lon,lat\nZoë,-2.5,48.125\n\"a, b\",3,4\n";
    bench.ok("load members plain", plain);
    let expected = bench.ok("export plain", "");
    assert!(expected.contains("\nZoë,-2.50000") || expected.contains("\nZoë,-2.49999"));

    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let json = r#"{"name":"Zo\u00eb","lon":-2.5,"lat":"48.125"}|{"lat":4,"lon":3e0,"name":"a, b"}"#;
    let saved: [(&str, Vec<u8>); 13] = [
        ("", windows.clone().into()),
        ("", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("", plain.replace('\n', "\r").into()),
        ("", "sep=;\nName;LON;Lat;;\n\nZoë;-2,5;48,125;;\n;;;;\na, b;3;4;;".into()),
        ("", "name\tlon\tlat\n Zoë \t−2.5\t48.125\na, b\t3\t4".into()),
        ("", "lon, lat, name\n-2.5, 48.125, Zoë\n3, 4, \"a, b\" \n".into()),
        ("", "name,lon,lat\nZoë,-2.5,48.125\n\u{feff}name,lon,lat\n\"a, b\",3,4".into()),
        (" --skip-lines 2", format!("Cars, \"2026\n\n{plain}").into()),
        (" --encoding windows-1252", plain.chars().map(|it| it as u8).collect()),
        (" --columns name,lon,lat --delimiter :", "Zoë:-2.5:48.125\na, b:3:4".into()),
        (" --format jsonl", json.replace('|', "\r\n\r\n").into()),
        (" --format json", json.replace('|', "\n").into()),
        (" --format json", format!("\u{feff}[{}]", json.replace('|', ",")).into()),
    ];
    for (number, (flags, bytes)) in saved.iter().enumerate() {
        bench.ok(&format!("load members {number}{flags}"), bytes);
        assert_eq!(bench.ok(&format!("export {number}"), ""), expected, "{number}");
    }
}

#[test]
fn a_bad_row_is_named_and_a_file_with_one_writes_nothing() {
    let bench = Bench::start();
    let broken: [(&str, &[u8], &str); 15] = [
        (
            "csv",
            b"a,offset\r\n\"x\r\ny\",1\r\n\r\nz,no",
            "line 5, column 2 (\"offset\"): \"no\" is not",
        ),
        ("csv", b"a,offset\rx,1\rx,", "line 3, column 2 (\"offset\"): the value is missing"),
        (
            "csv",
            b"offset,a\n1,x\n2",
            "line 3, column 2 (\"a\"): the row has 1 cells, and the header 2",
        ),
        ("csv", b"offset\n1\n2,000", "line 3, column 2: the row has 2 cells"),
        ("csv", b"offset,a\n1,\"x\n2,y\n", "line 2, column 2: the quote"),
        ("csv", b"offset,a\n1,\"x\n2,\"y\"\n3,z", "line 2, column 2: the quote"),
        ("csv", b"offset,a\n1,x\n2,Zo\xeb", "line 3, column 2: the text is not UTF-8"),
        ("csv", b"offset,offset\n1,2", "an earlier column has the same name"),
        ("csv", b"Report,\noffset,a\n1,x", "--skip-lines"),
        ("csv", b"{\"offset\":1}", "looks like JSON"),
        ("csv", b"offset\n1\n\x1b[2J", "\"\\u{1b}[2J\" is not"),
        ("jsonl", b"{\"offset\":1}\n\n{\"offset\":2", "line 3, column 11: EOF"),
        ("jsonl", b"{\"offset\":1}\n{\"offset\":-1}", "line 2, column \"offset\": \"-1\" is not"),
        (
            "json",
            b"[{\"offset\":1},\n{\n\"ofset\":2}]",
            "line 2, element 2: there is no column \"offset\"",
        ),
        ("json", b"[{\"offset\":1},\n{\"offset\":2}", "line 2, column 12: EOF"),
    ];
    for (extension, bytes, message) in broken {
        bench.write(&format!("in.{extension}"), bytes);
        bench.fails(&format!("load bits b in.{extension} --batch-rows 1"), "", message);
    }
    let endless = [&b"offset\n\""[..], &vec![b'x'; 65 << 20]].concat();
    bench.fails("load bits b", endless, "line 2, column 1: the row has over");
    assert_eq!(bench.ok("load bits b --check", "offset\n1"), "1 row checked\n");
    assert_eq!(bench.ask("DBSIZE"), 0);
}

#[test]
fn a_stated_number_of_bad_rows_can_be_left_out() {
    let bench = Bench::start();
    bench.write("in.csv", "offset\n1\nx\n2\n3,4\n5");
    bench.fails("load bits b in.csv --skip-bad 1", "", "error: line 5");
    bench.fails("load bits b --skip-bad 9", "other\n1", "every row is bad");
    let ran = bench.run("load bits b in.csv --skip-bad 2", "");
    assert_eq!(ran.out, "3 rows loaded, 2 bad and left out\n");
    assert_eq!(
        Vec::from_iter(ran.err.lines().map(|it| &it[..15])),
        ["left out line 3", "left out line 5"]
    );
    assert_eq!(bench.ok("export b", ""), "offset\n1\n2\n5\n");
}
