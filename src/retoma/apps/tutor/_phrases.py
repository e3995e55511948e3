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
        'I calculate ("15% of 80", "28*3/4 and then add 10"), do algebra ("solve 2x + 3 = 11"), '
        'set exercises ("quiz me on fractions"), '
        'search the material ("what is a derivative?") '
        'and remember what you tell me ("my name is…", "I struggle with…"). Say "show my memory" to see '
        'what I know, or "forget everything" to erase it.',
        'Eu faço contas ("15% de 80", "28*3/4 e depois some 10"), '
        'resolvo álgebra ("resolva 2x + 3 = 11"), '
        'passo exercícios ("quero treinar frações"), busco no material ("o que é a derivada?") '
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
    # Algebra
    "to_solve": ("Solving {formulas}", "Resolvendo {formulas}"),
    "to_derive": ("Differentiating {formulas}", "Derivando {formulas}"),
    "to_derive_twice": ("Differentiating twice: {formulas}", "Derivando duas vezes: {formulas}"),
    "to_integrate": ("Integrating {formulas}", "Integrando {formulas}"),
    "to_simplify": ("Simplifying {formulas}", "Simplificando {formulas}"),
    "to_expand": ("Expanding {formulas}", "Expandindo {formulas}"),
    "to_factor": ("Factoring {formulas}", "Fatorando {formulas}"),
    "to_gcd": ("Greatest common divisor of {formulas}", "Máximo divisor comum de {formulas}"),
    "to_lcm": ("Least common multiple of {formulas}", "Mínimo múltiplo comum de {formulas}"),
    "to_prime": ("Is {formulas} prime?", "{formulas} é primo?"),
    "result": ("Answer: {result}", "Resposta: {result}"),
    "yes": ("yes", "sim"),
    "no": ("no", "não"),
    "or": (" or ", " ou "),
    "multiply_by": ("Multiply both sides by {number}", "Multiplique os dois lados por {number}"),
    "divide_by": ("Divide both sides by {number}", "Divida os dois lados por {number}"),
    "tidy_sides": ("Simplify each side", "Simplifique cada lado"),
    "isolate": ("Leave {x} alone on one side", "Deixe {x} sozinho de um lado"),
    "to_one_side": ("Bring everything to one side", "Passe tudo para um lado"),
    "discriminant": ("Discriminant", "Discriminante"),
    "formula": ("Quadratic formula", "Fórmula de Bhaskara"),
    "substitute": ("Substitute in {into}", "Substitua em {into}"),
    "not_zero": ("A divisor cannot be zero", "Um divisor não pode ser zero"),
    "factored": ("Factor", "Fatore"),
    "common_factor": ("Take out the common factor", "Ponha o fator comum em evidência"),
    "cancel": ("Cancel common factors", "Cancele os fatores comuns"),
    "distribute": ("Multiply out", "Aplique a distributiva"),
    "like_terms": ("Collect like terms", "Junte os termos semelhantes"),
    "constant_rule": ("A constant", "Constante"),
    "sum_rule": ("Sum rule", "Regra da soma"),
    "multiple_rule": ("Constant multiple", "Múltiplo constante"),
    "power_rule": ("Power rule", "Regra da potência"),
    "product_rule": ("Product rule, u'v + uv'", "Regra do produto, u'v + uv'"),
    "quotient_rule": ("Quotient rule, (u'v - uv')/v^2", "Regra do quociente, (u'v - uv')/v^2"),
    "chain_rule": ("Chain rule", "Regra da cadeia"),
    "known_rule": ("A standard derivative", "Derivada conhecida"),
    "degrees": ("I read the angle in degrees.", "Li o ângulo em graus."),
    "periodic": (
        "In radians. The solutions repeat every {period}.",
        "Em radianos. As soluções se repetem a cada {period}.",
    ),
    "no_solution": ("there is no real solution", "não há solução real"),
    "any_number": ("{x} can be any real number", "{x} pode ser qualquer número real"),
    "no_value": ("That has no value among the real numbers.", "Isso não tem valor nos números reais."),
    "whole_numbers": (
        "That takes whole numbers above zero.",
        "Isso só vale para números inteiros maiores que zero.",
    ),
    "unsolved": (
        "I found no exact way to work that out, and I won't guess.",
        "Não achei um jeito exato de resolver isso, e não vou chutar.",
    ),
    "too_slow": (
        "I stopped at my time limit of {seconds} seconds. Try a smaller problem.",
        "Parei no meu limite de tempo, de {seconds} segundos. Tente um problema menor.",
    ),
    "no_sympy": (
        "I could not start SymPy. Check that `python -c 'import sympy'` works.",
        "Não consegui iniciar o SymPy. Veja se `python -c 'import sympy'` funciona.",
    ),
    # Teaching
    "exercise": ("Here is an exercise.", "Vamos a um exercício."),
    "exercise_again": ("Let's go back to one that you missed.", "Vamos voltar a um que você errou."),
    "exercise_alike": (
        "Here is one like the one that you missed.",
        "Aqui vai um parecido com o que você errou.",
    ),
    "still_open": ("This one is still open.", "Este ainda está em aberto."),
    "how_to_answer": (
        'Type your answer, or say "hint" or "another".',
        'Digite a sua resposta, ou diga "dica" ou "outro".',
    ),
    "do_calculate": ("Calculate: {formula}", "Calcule: {formula}"),
    "do_solve": ("Solve: {formula}", "Resolva: {formula}"),
    "do_derive": ("Differentiate: {formula}", "Derive: {formula}"),
    "do_factor": ("Factor: {formula}", "Fatore: {formula}"),
    "do_simplify": ("Simplify: {formula}", "Simplifique: {formula}"),
    "do_recall": ("Fill the gap: {formula}", "Complete: {formula}"),
    "of": (" of ", " de "),
    "no_exercise": (
        'I have no exercise on "{topic}". '
        "Try fractions, percentages, equations, derivatives or a topic of the material.",
        'Não tenho exercício sobre "{topic}". '
        "Tente frações, porcentagem, equações, derivadas ou um assunto do material.",
    ),
    "none_open": (
        'No exercise is open. Say "give me an exercise".',
        'Não há exercício em aberto. Diga "me passa um exercício".',
    ),
    "right": (
        'That\'s right: {answer}. Say "another" for one more.',
        'Isso mesmo, está certo: {answer}. Diga "outro" para mais um.',
    ),
    "right_at_last": (
        "That's right: {answer}. It is off your list to review.",
        "Isso mesmo, está certo: {answer}. Tirei este da sua lista de revisão.",
    ),
    "wrong": ("Not quite.", "Ainda não."),
    "unfinished": (
        "True so far, but not finished. Take it further.",
        "Até aqui vale, mas falta terminar. Continue.",
    ),
    "more_roots": (
        "That is one solution, and there is another. Give both.",
        "Essa é uma das soluções, e há outra. Diga as duas.",
    ),
    "no_answer": (
        "I can't read that as one answer. Give just the result.",
        "Não consigo ler isso como uma resposta. Diga só o resultado.",
    ),
    "claim_right": ("Yes, {claimed} is right.", "Sim, {claimed} está certo."),
    "claim_wrong": ("So it is not {claimed}.", "Então não é {claimed}."),
    "hint": ("Hint: {hint}", "Dica: {hint}"),
    "hint_first": (
        "Try with that, or ask again for the solution.",
        "Tente com ela, ou peça a solução de novo.",
    ),
    "will_return": ("We will come back to this one.", "Vamos voltar a este depois."),
    "retry": (
        'You missed this one. {question}\nSay "review" to try it again.',
        'Você errou este. {question}\nDiga "revisar" para tentar de novo.',
    ),
    "example": ("An example from the material:", "Um exemplo do material:"),
    "example_again": (
        "I found no new example, so here is this one again:",
        "Não achei um exemplo novo, então repito este:",
    ),
    "worked_example": ("A worked example.", "Um exemplo resolvido."),
    "no_example": (
        'I found no example of "{topic}" in the material.',
        'Não encontrei exemplo de "{topic}" no material.',
    ),
    "hint_recall": (
        'it starts with "{start}" and has {letters} letters.',
        'começa com "{start}" e tem {letters} letras.',
    ),
    # Each skill's name, and its first hint
    "derivatives": ("derivatives", "derivadas"),
    "hint_derivatives": (
        "take each term alone: the derivative of x^n is n·x^(n-1).",
        "derive um termo de cada vez: a derivada de x^n é n·x^(n-1).",
    ),
    "factoring": ("factoring", "fatoração"),
    "hint_factoring": (
        "find two numbers whose sum is the middle coefficient and whose product is the last term.",
        "ache dois números cuja soma é o coeficiente do meio e cujo produto é o último termo.",
    ),
    "quadratics": ("quadratics", "equações do segundo grau"),
    "hint_quadratics": (
        "find a, b and c, and then the discriminant Δ.",
        "identifique a, b e c, e depois calcule o discriminante Δ.",
    ),
    "equations": ("equations", "equações"),
    "hint_equations": (
        "move the number with no x to the other side, then divide.",
        "passe o número sem x para o outro lado, e depois divida.",
    ),
    "fractions": ("fractions", "frações"),
    "hint_fractions": (
        "write both fractions over the same denominator.",
        "escreva as duas frações com o mesmo denominador.",
    ),
    "simplifying": ("simplifying", "simplificação"),
    "hint_simplifying": (
        "multiply out the bracket, then collect the terms in x.",
        "aplique a distributiva, e depois junte os termos com x.",
    ),
    "percentages": ("percentages", "porcentagem"),
    "hint_percentages": (
        "write the percentage in hundredths, then multiply.",
        "escreva a porcentagem em centésimos, e depois multiplique.",
    ),
    "powers": ("powers", "potências"),
    "hint_powers": (
        "the exponent says how many times the base is a factor.",
        "o expoente diz quantas vezes a base aparece na multiplicação.",
    ),
    "roots": ("roots", "raiz quadrada"),
    "hint_roots": ("which number times itself gives that?", "que número vezes ele mesmo dá isso?"),
    "division": ("division", "divisão"),
    "hint_division": (
        "which number times the divisor gives the first number?",
        "que número vezes o divisor dá o primeiro número?",
    ),
    "multiplication": ("multiplication", "multiplicação"),
    "hint_multiplication": (
        "split one factor into two easy parts, multiply each and add.",
        "separe um fator em duas partes fáceis, multiplique cada uma e some.",
    ),
    "decimals": ("decimals", "decimais"),
    "hint_decimals": ("line up the decimal points before you add.", "alinhe as vírgulas antes de somar."),
    "subtraction": ("subtraction", "subtração"),
    "hint_subtraction": (
        "take away the tens first, then the units.",
        "tire primeiro as dezenas, depois as unidades.",
    ),
    "addition": ("addition", "adição"),
    "hint_addition": ("add the tens first, then the units.", "some primeiro as dezenas, depois as unidades."),
    "arithmetic": ("arithmetic", "aritmética"),
    "hint_arithmetic": ("multiplication comes before addition.", "a multiplicação vem antes da soma."),
    # Search
    "no_question": (
        "If that was a topic, I have no material on it. Ask me a question, or for an exercise.",
        "Se isso era um assunto, não tenho material sobre ele. Faça uma pergunta, ou peça um exercício.",
    ),
    "found_near": (
        "I found nothing on exactly that. On {topic}, the material says:",
        "Não achei exatamente isso. Sobre {topic}, o material diz:",
    ),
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
    "cell": ("cell", "célula"),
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
    "mistakes": ("To review", "Para revisar"),
    "open_exercise": ("Open exercise", "Exercício em aberto"),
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
