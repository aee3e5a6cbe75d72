//! The value of `--proxy`, and the sockets that it names.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use socket2::{Domain, Socket, Type};

use crate::Result;

/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 65_535;

/// `LISTEN=UPSTREAM`, each a `host:port`.
#[derive(Clone)]
pub struct Route {
    listen: String,
    upstream: String,
}

pub struct Listeners {
    pub(super) sockets: Vec<TcpListener>,
    pub(super) upstream: String,
    /// The address that was given, if its port was left to the system.
    pub chosen_address: Option<SocketAddr>,
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let example = "as in 127.0.0.1:8080=127.0.0.1:8081";
        let Some((listen, upstream)) = text.split_once('=') else {
            return Err(format!(
                "give the address to listen on, `=`, and the program's, {example}"
            ));
        };
        for address in [listen, upstream] {
            let (host, port) = address.rsplit_once(':').unwrap_or_default();
            if host.is_empty() || host.contains(['/', '@']) || port.parse::<u16>().is_err() {
                return Err(format!("{address:?} is not a host and a port, {example}"));
            }
        }
        Ok(Self {
            listen: listen.into(),
            upstream: upstream.into(),
        })
    }
}

impl Route {
    /// Listens on each address that the host's name has on this machine, and on no other.
    pub fn bind(&self) -> Result<Listeners> {
        let failed =
            |error: io::Error| format!("--proxy cannot listen on {}: {error}", self.listen);
        let mut addresses = Vec::from_iter(self.listen.to_socket_addrs().map_err(failed)?);
        addresses.sort();
        addresses.dedup();
        // The program's name need not resolve yet.
        for upstream in self.upstream.to_socket_addrs().into_iter().flatten() {
            if upstream.port() == 0 {
                return Err(
                    "--proxy needs the port on which the program will listen, not 0".into(),
                );
            }
            if addresses.iter().any(|own| reaches(upstream, *own)) {
                let upstream = &self.upstream;
                return Err(format!(
                    "--proxy would forward to itself at {upstream}; give the program another port"
                )
                .into());
            }
        }
        let (mut sockets, mut chosen_address) = (Vec::new(), None::<SocketAddr>);
        let mut absent = io::Error::from(io::ErrorKind::AddrNotAvailable);
        for mut address in addresses {
            if let Some(chosen) = chosen_address {
                address.set_port(chosen.port());
            }
            match listen(address) {
                Ok(socket) => {
                    if address.port() == 0 {
                        chosen_address = Some(socket.local_addr()?);
                    }
                    sockets.push(socket);
                }
                // `localhost` has an IPv6 address even where IPv6 is off.
                Err(error) if is_absent(&error) => absent = error,
                Err(error) => return Err(failed(error).into()),
            }
        }
        if sockets.is_empty() {
            return Err(failed(absent).into());
        }
        Ok(Listeners {
            sockets,
            upstream: self.upstream.clone(),
            chosen_address,
        })
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
    )
}

/// Whether a connection to `target` would arrive at a socket that listens on `own`.
fn reaches(target: SocketAddr, own: SocketAddr) -> bool {
    let ip = target.ip().to_canonical();
    // Only this machine's own addresses can be bound to.
    let is_local = || UdpSocket::bind((ip, 0)).is_ok();
    let is_same_host = ip == own.ip()
        || (own.ip().is_unspecified() && is_local())
        || (ip.is_unspecified() && own.ip().is_loopback());
    target.port() == own.port() && ip.is_ipv4() == own.is_ipv4() && is_same_host
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
