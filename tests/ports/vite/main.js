document.querySelector("h1").textContent = "Closed";
import.meta.hot.accept();
