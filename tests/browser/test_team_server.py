"""The team server with its neighbours, all on loopback: PostgreSQL, nginx and an OpenID Connect provider."""

import contextlib
import shutil
import socket
import subprocess

import requests
from playwright.sync_api import expect

from tests.browser.driver import DRAWN, free_port, new_page
from tests.browser.oidc_provider import CLIENT_ID, CLIENT_SECRET, oidc_provider
from tests.browser.review_steps import comment, create_link, open_dialog, shown_comments, upload, write_comment
from tests.viewer.service.store.postgres import missing, running_postgres
from tests.viewer.sharing.graphs import SELF_LOOP
from tests.viewer.sharing.team import TOKEN, team_server, wait_until
from viewer.cli import main

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {
    listen 127.0.0.1:PORT ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    location /tools/fxlens {
      proxy_pass UPSTREAM;
      proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection "upgrade";
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_read_timeout 1h;
      proxy_buffer_size 32k;
      proxy_buffers 8 32k;
      client_max_body_size 2g;
    }
  }
}
"""


@contextlib.contextmanager
def nginx(folder, port, upstream):
    """Serves TLS with a certificate of its own, whose path it yields."""
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -keyout key.pem -out certificate.pem"
    command = [shutil.which("openssl") or missing("openssl"), *request.split()]
    subprocess.run([*command, "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True)
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or missing("nginx")
    (folder / "nginx.conf").write_text(NGINX_CONFIG.replace("PORT", str(port)).replace("UPSTREAM", upstream))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(listening)
            yield str(folder / "certificate.pem")
        finally:
            process.terminate()


def signed_in(browser, url, user):
    page = new_page(browser, ignore_https_errors=True)
    page.goto(url)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name=user, exact=True).click()
    return page


def test_sign_in_and_out_behind_a_proxy_with_tls_under_a_prefix(browser, tmp_path, capsys, monkeypatch):
    users = {
        "ada": {"name": "Ada L.", "email": "ada@example.org", "email_verified": True},
        "eve": {"email": "eve@example.org"},
    }
    port = free_port()
    public = f"https://127.0.0.1:{port}/tools/fxlens"
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(oidc_provider(users, f"{public}/oauth2callback"))
        env = {
            "FXLENS_OIDC_ISSUER": issuer,
            "FXLENS_OIDC_CLIENT_ID": CLIENT_ID,
            "FXLENS_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "FXLENS_OIDC_ALLOWED": "@example.org",
            "FXLENS_SECRET": "s" * 40,
        }
        server = stack.enter_context(team_server(tmp_path / "shares.db", "--public-url", public, env=env))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", stack.enter_context(nginx(tmp_path, port, server.url)))

        assert (
            requests.get(f"{public}/health").json() == requests.get(f"{server.url}/health").json() == {"status": "ok"}
        )
        for path in ("api/v1/shares", "media/report.html", "_stcore/metrics", "_stcore/upload_file/a/b"):
            assert requests.get(f"{public}/{path}").status_code == 401
        assert main(["share", str(SELF_LOOP), "--server", public, "--token", TOKEN]) == 0
        link = capsys.readouterr().out.strip()
        assert link.startswith(f"{public}/?share=")

        eve = signed_in(browser, link, "eve")
        expect(eve.get_by_role("alert")).to_contain_text("does not say whether")
        assert eve.locator(DRAWN).count() == 0
        assert eve.request.get(f"{public}/_stcore/metrics").status == 401
        eve.context.close()

        ada = signed_in(browser, f"{link}&panel=nodes", "ada")
        comment(ada, "Signed in, and back at the link.")
        expect(ada.locator(".st-key-comments")).to_contain_text("Ada L.")
        with ada.expect_download() as download:
            ada.get_by_role("button", name="Report", exact=True).click()
        assert "self-loop" in download.value.path().read_text()
        assert requests.get(download.value.url).status_code == 401
        upload(ada, public, SELF_LOOP)
        own_link = create_link(ada)

        elsewhere = signed_in(browser, public, "ada")
        elsewhere.get_by_text("My shares").click()
        expect(elsewhere.locator(".st-key-my_shares code")).to_have_text([own_link])

        # Signing out ends the browser's other tabs and a copy of its cookie, and not the account's other browsers.
        other_tab, cookies = elsewhere.context.new_page(), {c["name"]: c["value"] for c in elsewhere.context.cookies()}
        other_tab.goto(public)
        assert requests.get(f"{public}/media/absent", cookies=cookies).status_code == 404
        other_tab.get_by_role("button", name="Sign out").click()
        expect(other_tab.get_by_role("button", name="Sign in")).to_be_visible()
        elsewhere.get_by_role("button", name="Revoke").click()
        expect(elsewhere.get_by_text("You have signed out")).to_be_visible()
        assert requests.get(f"{public}/media/absent", cookies=cookies).status_code == 401
        elsewhere.context.close()
        comment(ada, "The link still works.")
        ada.context.close()


def test_replicas_serve_each_other_s_links_and_outlast_their_database(browser):
    with running_postgres() as postgres, contextlib.ExitStack() as stack:
        database = postgres.new_database()
        first, second = (stack.enter_context(team_server(database)).url for _ in range(2))
        author, reviewer = new_page(browser), new_page(browser)
        upload(author, first, SELF_LOOP)
        author.wait_for_url("**/?open=*")
        author.reload()
        expect(author.locator(DRAWN)).to_be_visible()
        reviewer.goto(author.url)
        expect(reviewer.get_by_role("alert")).to_contain_text("only for the person who opened it")
        link = create_link(author).replace(first, second)
        reviewer.goto(link)
        comment(reviewer, "From the second replica.")
        expect(shown_comments(author)).to_have_text(["From the second replica."])

        postgres.stop()
        try:
            assert requests.get(f"{first}/health").status_code == 503
            write_comment(author, "Written while it is down.")
            expect(author.locator(".fx-comments").get_by_role("alert")).to_contain_text("database is down")
            expect(author.locator(DRAWN)).to_be_visible()
            reviewer.goto(link)
            expect(reviewer.get_by_role("alert")).to_contain_text("database is down")
        finally:
            postgres.start()
        author.locator(".st-key-comments").get_by_role("button", name="Comment", exact=True).click()
        reviewer.get_by_role("button", name="Try again").click()
        expect(shown_comments(reviewer)).to_have_text(["From the second replica.", "Written while it is down."])

        open_dialog(author).get_by_role("button", name="Revoke").click()
        expect(reviewer.get_by_role("alert")).to_contain_text("revoked")
        expect(author.locator(DRAWN)).to_be_visible()
        for page in (author, reviewer):
            page.context.close()
