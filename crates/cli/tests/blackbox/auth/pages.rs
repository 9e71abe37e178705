//! With auth off, what browsers send for a foreign page is refused.

use crate::harness::Node;

#[tokio::test]
async fn a_foreign_page_can_neither_change_nor_read_anything() {
    let node =
        Node::started("--cors-origin https://app.example --http-address http://pico.internal:4437")
            .await;
    node.http("PUT /s").await.is(201, "");
    let foreign = [
        "Origin: https://evil.example\nContent-Type: text/plain",
        "Origin: null",
        "Origin: http://localhost:3000",
        "Sec-Fetch-Site: cross-site\nSec-Fetch-Dest: script",
        "Host: evil.example:4437",
        "Host: localhost.evil.example\nOrigin: http://localhost.evil.example\nSec-Fetch-Site: same-origin",
        "Host: evil.example\nPico-Forwarded: 1.1.AAAA",
    ];
    for headers in foreign {
        for request in ["POST /s", "GET /s", "GET /", "POST /_ds/s", "GET /_groups"] {
            assert_eq!(
                node.send(&format!("{request}\n{headers}"), "x").await.status,
                403,
                "{request} {headers}"
            );
        }
        for request in ["POST /admin/nodes/1", "GET /admin/cluster", "GET /ready"] {
            let answer = node.admin(&format!("{request}\n{headers}"), r#"{"slots":9}"#).await;
            assert_eq!(answer.status, 403, "{request} {headers}");
        }
    }
    node.http("HEAD /s").await.is(200, "pico-next-seq=0");
    assert_eq!(node.admin("GET /admin/nodes/1", "").await.json()["slots"], 1);

    let own = [
        "Host: LOCALHOST:1",
        "Host: [::1]:4437",
        "Host: pico.internal",
        "Host: 127.0.0.1:9\nOrigin: http://127.0.0.1:9",
    ];
    for headers in own {
        node.send(&format!("POST /s\n{headers}"), "x").await.is(200, "");
        node.admin(&format!("GET /admin/cluster\n{headers}"), "").await.is(200, "");
    }
    node.send("POST /s\nOrigin: https://app.example", "x").await.is(200, "");
    node.admin("GET /admin/cluster\nOrigin: https://app.example", "").await.is(403, "");
}
