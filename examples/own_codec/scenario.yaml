# Federated learning whose uploads are a thirtieth of the size.
scheme: fl
rounds: 150
codec: {updates: signs.py:Signs}
