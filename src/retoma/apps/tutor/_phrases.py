"""All that the tutor says in its own words, in English and then in Portuguese."""

from __future__ import annotations

from retoma.apps._documents.language import Language

_PHRASES = {
    "hello": ("Hello{name}!", "Olá{name}!"),
    "invite": (
        "Ask me about the material, or give me a calculation.",
        "Pergunte algo sobre o material, ou me passe uma conta.",
    ),
    "help": (
        'I calculate ("15% of 80", "28*3/4 and then add 10"), search the material ("what is a derivative?") '
        'and remember what you tell me ("my name is…", "I struggle with…"). Say "show my memory" to see '
        'what I know, or "forget everything" to erase it.',
        'Eu faço contas ("15% de 80", "28*3/4 e depois some 10"), busco no material ("o que é a derivada?") '
        'e lembro o que você me conta ("meu nome é…", "tenho dificuldade com…"). Diga "mostre minha memória" '
        'para ver o que eu sei, ou "esqueça tudo" para apagar.',
    ),
    "thanks": ("You're welcome{name}!", "De nada{name}!"),
    "ok": ("Good. What next?", "Certo. O que mais?"),
    "goodbye": ("Goodbye{name}!", "Até logo{name}!"),
    "practise": (
        "You told me you find this hard: {topic}. Shall we go over it?",
        "Você me contou que tem dificuldade com {topic}. Vamos revisar?",
    ),
    "go_on": ("Last time we looked at this: {topic}.", "Da última vez, vimos isto: {topic}."),
    "no_topic": ("Which topic do you mean?", "De qual assunto você está falando?"),
    "beyond": (
        "That problem is beyond my rules, and I won't guess. Write it as a calculation, such as 3 × 4 + 2, "
        "or start me with --model.",
        "Não consigo resolver esse problema com as minhas regras, e não vou chutar. Escreva-o como uma "
        "conta, por exemplo 3 × 4 + 2, ou me inicie com --model.",
    ),
    "too_many": (
        "I stopped after {limit} steps. Send the rest in another message.",
        "Parei depois de {limit} passos. Mande o resto em outra mensagem.",
    ),
    # The calculator
    "assumed": ("I read {number} as {reading}.", "Li {number} como {reading}."),
    "assumed_decimal": ("I read {number} as a decimal.", "Li {number} como um número decimal."),
    "assumed_factorial": ('I read "!" as a factorial.', 'Li "!" como fatorial.'),
    "short_root": (
        "The root takes only the number after it. For the root of a sum, use brackets: √(9 + 16).",
        "A raiz pega só o número logo depois dela. Para a raiz de uma soma, use parênteses: √(9 + 16).",
    ),
    "short_exponent": (
        "The exponent stops before the slash. For a fraction there, use brackets: 8^(1/3).",
        "O expoente termina antes da barra. Para uma fração no expoente, use parênteses: 8^(1/3).",
    ),
    "sign_after_power": (
        "The power comes before the minus sign. To raise a negative number, use brackets: (-3)^2.",
        "A potência vem antes do sinal de menos. Para elevar um número negativo, use parênteses: (-3)^2.",
    ),
    "dot_or_times": (
        "{number}.10 is ambiguous: does the dot multiply? Write {number} × 10 or {number}.1.",
        "{number}.10 é ambíguo: o ponto é uma multiplicação? Escreva {number} × 10 ou {number},1.",
    ),
    "steps": ("Step by step:", "Passo a passo:"),
    "one_step": ("That takes a single step: {step}", "Essa conta tem um passo só: {step}"),
    "working": (
        "You find this hard ({topic}), so here it is step by step:",
        "Como você tem dificuldade com {topic}, vamos passo a passo:",
    ),
    "division_by_zero": (
        "I can't divide by zero: division by zero is undefined.",
        "Não é possível dividir por zero: a divisão por zero não é definida.",
    ),
    "too_big": (
        "That number is too large, or too small, to work out: I stop at 3000 digits.",
        "Esse número é grande demais, ou pequeno demais, para calcular: meu limite é de 3000 dígitos.",
    ),
    "too_long": (
        "That calculation is too long. Send it in parts.",
        "Essa conta é longa demais. Mande-a em partes.",
    ),
    "ambiguous_number": (
        "{number} is ambiguous: is it a whole number or a decimal? Write {whole} or {decimal}.",
        "{number} é ambíguo: é um número inteiro ou um decimal? Escreva {whole} ou {decimal}.",
    ),
    "malformed_number": (
        "I can't read the number {number}. Write it with at most one decimal mark, and no other separator.",
        "Não consigo ler o número {number}. Escreva-o sem separador de milhar, com no máximo uma vírgula.",
    ),
    "ambiguous_order": (
        "That is ambiguous: I can't tell where the divisor ends. Add brackets, as in a/(b×c) or (a/b)×c.",
        "Essa conta é ambígua: não sei onde o divisor termina. Use parênteses, como em a/(b×c) ou (a/b)×c.",
    ),
    "unreadable": (
        "I can't read that calculation. Check its signs and brackets.",
        "Não consigo ler essa conta. Confira os sinais e os parênteses.",
    ),
    "undefined": ("0^0 is indeterminate.", "0^0 é indeterminado."),
    "not_real": (
        "A negative number has no even root among the real numbers.",
        "Um número negativo não tem raiz de índice par nos números reais.",
    ),
    "factorial": (
        "Only whole numbers from zero up have a factorial.",
        "Só os números inteiros a partir de zero têm fatorial.",
    ),
    "imprecise": (
        "I can't work that out precisely enough to trust the result.",
        "Não consigo fazer essa conta com precisão suficiente para confiar no resultado.",
    ),
    "no_last_result": (
        "I have no earlier result to go on from. Give me the whole calculation.",
        "Não tenho um resultado anterior para continuar. Me passe a conta inteira.",
    ),
    "nothing_to_pass_on": (
        "I left out the next calculation, because the step before it gave no number.",
        "Não fiz a conta seguinte, porque o passo anterior não deu um número.",
    ),
    # Search
    "found": ("From the material:", "Segundo o material:"),
    "found_hard": (
        "You find this hard ({topic}), so here is the whole passage:",
        "Como você tem dificuldade com {topic}, aqui está o trecho inteiro:",
    ),
    "found_again": (
        "We have looked at this before, so here is the whole passage:",
        "Já vimos esse assunto, então aqui está o trecho inteiro:",
    ),
    "not_found": (
        'I found nothing about "{topic}" in the material.',
        'Não encontrei nada sobre "{topic}" no material.',
    ),
    "mentioned": ("It does mention: {words}.", "Ele menciona: {words}."),
    "no_material": (
        "I have no material to search. Give me a folder with --material.",
        "Não tenho material para pesquisar. Indique uma pasta com --material.",
    ),
    "sources": ("Sources:", "Fontes:"),
    "consulted": ("Passages consulted:", "Trechos consultados:"),
    "uncited": (
        "(This reply is the model's own: neither the material nor the calculator backs it.)",
        "(Esta resposta é só do modelo: não se apoia no material nem na calculadora.)",
    ),
    "line": ("line", "linha"),
    "page": ("page", "página"),
    "paragraph": ("paragraph", "parágrafo"),
    # Memory
    "kept_name": ("Nice to meet you, {text}!", "Prazer, {text}!"),
    "kept_topic": ("Noted: you are studying {text}.", "Anotei que você está estudando {text}."),
    "kept_difficulty": (
        "Noted: you have trouble with {text}. I'll take it slowly.",
        "Anotei que você tem dificuldade com {text}. Vou com mais calma nesse assunto.",
    ),
    "kept_understood": (
        "Well done! I won't count this as a difficulty: {text}.",
        "Muito bem! Não conto mais isto como dificuldade: {text}.",
    ),
    "memory": ("This is what I remember about you:", "Isto é o que eu lembro sobre você:"),
    "no_memory": ("I don't remember anything about you yet.", "Ainda não sei nada sobre você."),
    "name": ("Name", "Nome"),
    "topics": ("Topics", "Assuntos"),
    "difficulties": ("Difficulties", "Dificuldades"),
    "last_result": ("Last result", "Último resultado"),
    "recent": ("Recent exchanges, kept for the model", "Mensagens recentes, guardadas para o modelo"),
    "erased": (
        "I have erased all that I remembered about you.",
        "Apaguei tudo o que eu lembrava sobre você.",
    ),
    "erased_part": ("Erased from my memory: {part}.", "Apaguei da minha memória: {part}."),
    "how_to_erase": (
        'To erase my memory of you, say "forget everything", or "forget my name" for one part.',
        'Para apagar minha memória sobre você, diga "esqueça tudo", ou "esqueça meu nome" para uma parte.',
    ),
    # The model
    "cut_short": (
        "(The model reached its limit of output, so this reply may be cut short.)",
        "(O modelo chegou ao limite de texto, então esta resposta pode estar incompleta.)",
    ),
    "model_gave_up": (
        "The model did not reach an answer, so this comes from my tools alone.",
        "O modelo não chegou a uma resposta, então isto vem só das minhas ferramentas.",
    ),
}


def say(phrase: str, language: Language, /, **details: object) -> str:
    return _PHRASES[phrase][language == "pt"].format(**details)
