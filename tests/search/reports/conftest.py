import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    browser_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (browser_path and driver_path):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "window-size=1200,900"]
    flags.append("host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:  # Chromium does not start as root otherwise.
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as chrome:
        yield chrome
