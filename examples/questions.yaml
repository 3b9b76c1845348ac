team:
  type: choice
  instructions: Which team should handle this ticket?
  criteria:
    billing: invoices, payments and refunds
    sales: prices and new contracts
    technical support: crashes, errors and outages
wants_call:
  type: noul
  instructions: Does the customer ask for a phone call?
urgency:
  type: score
  instructions: How urgent is this ticket?
  criteria: [not urgent, somewhat urgent, very urgent]
