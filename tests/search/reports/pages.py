"""Browser checks of a report's layout: on a desktop, on a phone, and in print."""

import base64
import re
from io import BytesIO

from pypdf import PdfReader
from selenium.webdriver.support.wait import WebDriverWait

PHONE_WIDTH = 390
PRINT_WIDTH = 718
"""Widths in pixels. The second is that of A4 within margins of 1 cm."""


def open_report(browser, page_path):
    """Open and check `page_path`. Return each section's text and figure count, by title."""
    browser.get(f"file://{page_path}")
    uninitialized_table_script = "return document.querySelector('table.sortable:not(.dataTable)')"
    WebDriverWait(browser, 20).until(
        lambda _: not browser.execute_script(uninitialized_table_script)
    )
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert len(browser.find_elements("css selector", "img, script, b")) == 1
    _assert_print_is_complete(browser)
    browser.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")
    _assert_row_names_visible_on_phone(browser)
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
    return {
        title: (text, figure_count)
        for title, text, figure_count in browser.execute_script(
            "return [...document.querySelectorAll('section')].map(s => [s.querySelector('h2')"
            ".innerText, s.textContent, [...s.querySelectorAll('svg')].filter(f =>"
            " f.getBoundingClientRect().height > 50).length])"
        )
    }


def _assert_print_is_complete(browser):
    pages = PdfReader(BytesIO(base64.b64decode(browser.print_page()))).pages
    printed_digits = re.sub(r"[^0-9]", "", "".join(page.extract_text() for page in pages))
    last_rows_script = (
        "return [...document.querySelectorAll('tbody tr:last-child')].map(r => r.textContent)"
    )
    for row in browser.execute_script(last_rows_script):
        assert re.sub(r"[^0-9]", "", row)[-6:] in printed_digits, row
    _emulate_device(browser, PRINT_WIDTH, "print")
    overflow_pixels = browser.execute_script(
        "return Math.max(...[...document.querySelectorAll('table, svg, pre')].map("
        "element => element.getBoundingClientRect().right)) - innerWidth"
    )
    _emulate_device(browser)
    assert overflow_pixels <= 1


def _assert_row_names_visible_on_phone(browser):
    _emulate_device(browser, PHONE_WIDTH)
    assert browser.execute_script(
        """return document.body.scrollWidth <= innerWidth &&
        [...document.querySelectorAll('.scroll')].every(box => {
            box.scrollLeft = 9999;
            const name = box.querySelector('td')?.getBoundingClientRect();
            return !box.scrollLeft || name.left >= 0 && name.right < 0.7 * innerWidth;
        })"""
    )
    _emulate_device(browser)


def _emulate_device(browser, width=0, media=""):
    size = {"width": width, "height": 0, "deviceScaleFactor": 0, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
