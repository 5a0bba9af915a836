//! A proxy that takes real host names to servers on loopback, and refuses all others.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use crate::workdir::Workdir;

pub struct Tunnel {
    url: String,
}

/// Each host name, with the address that stands in for it.
type Routes = Vec<(String, String)>;

fn connect(mut near: TcpStream, routes: &Routes) -> std::io::Result<()> {
    let lines = BufReader::new(&near).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).concat();
    let route = routes.iter().find(|(name, _)| head.starts_with(&format!("CONNECT {name}:443 ")));
    let Some((_, address)) = route else {
        return near.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n");
    };
    let mut far = TcpStream::connect(address)?;
    far.set_nodelay(true).and(near.set_nodelay(true))?;
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut back = (far.try_clone()?, near.try_clone()?);
    std::thread::spawn(move || {
        _ = std::io::copy(&mut back.0, &mut back.1);
        back.1.shutdown(Shutdown::Both)
    });
    _ = std::io::copy(&mut near, &mut far);
    far.shutdown(Shutdown::Both)
}

impl Tunnel {
    pub fn start<'a>(routes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let routes =
            routes.into_iter().map(|(name, address)| (name.to_owned(), address.to_owned()));
        let routes = Arc::new(Routes::from_iter(routes));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let routes = routes.clone();
                std::thread::spawn(move || connect(near, &routes));
            }
        });
        Self { url }
    }

    pub fn serve(&self, workdir: &mut Workdir) {
        for name in ["HTTPS_PROXY", "HTTP_PROXY"] {
            workdir.set(name, &self.url);
        }
        workdir.set("NO_PROXY", "127.0.0.1");
    }
}
