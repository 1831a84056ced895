// The page that exchanges a token for a cookie, and then goes on to the page that the URL's fragment names.

import { sendJson } from "../lib/api.js";
import { byId, typedById } from "../lib/dom.js";
import { showError } from "../views/notice.js";

/** @returns {string} the page that sent the user here, unless it is another site's */
function destination() {
  const wanted = URL.parse(location.hash.slice(1), location.origin);
  return location.hash && wanted?.origin === location.origin ? wanted.href : "/";
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  const { value: token } = typedById("token", HTMLInputElement);
  sendJson("POST session", {}, { token }).then(() => location.replace(destination()), showError);
};
